"""Fork dialogues without a model, from pieces of other dialogues. Nothing here knows any language."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice, pairwise
from random import Random

from offscript.detector import sentences, wording_of
from offscript.evaluation.examples import FORK_TYPES, Fork, Label, fork_id, fork_turns, move_places
from offscript_consumers.conversation import Conversation, Turn

# A move, and what the user then says.
Exchange = tuple[Turn, ...]
Continuation = tuple[str, list[Exchange]]

DONORS_COMPARED, DIGRESSIONS_KEPT, DIALOGUES_SAMPLED = 8, 12, 100
# Shorter ones are mostly names and figures.
FEWEST_SENTENCE_TERMS = 7


class Splicer:
    """`donors` are dialogues of other workflows. Without them, the workflow's own oddest moves stand in."""

    def __init__(self, own: Sequence[Conversation], donors: Sequence[Conversation], seed: int) -> None:
        self._seed, self._origin = seed, "donor" if donors else "own"
        self._pool = donors or own
        self._uses = Counter(term for dialogue in own for term in _terms(dialogue.turns))
        exchanges = {e[0].bare(): e for dialogue in self._pool for e in _exchanges(dialogue)}
        said = {Turn("agent", s) for move in exchanges if move.role == "agent" for s in sentences(move.text)}
        whole = [move for move in said if len(wording_of(move).terms) >= FEWEST_SENTENCE_TERMS] or list(said)
        self._digressions = [exchanges[move] for move in self._oddest(list(exchanges))]
        self._stock = self._oddest(whole)

    def forks(self, source: Conversation) -> Iterator[Fork]:
        for kind in FORK_TYPES:
            for position, turn in fork_turns(source).items():
                # Seeded without the position, so that a source's forks of one type differ in little else.
                rng = Random(f"{self._seed} {source.conversation_id} {kind}")
                for variant, rest in self._continuations(kind, source, move_places(source).index(turn), rng):
                    if rest and rest[0][0].bare() != source.turns[turn].bare():
                        name = fork_id(source.conversation_id, kind, position)
                        forked = replace(
                            source, conversation_id=name, turns=(*source.turns[:turn], *chain(*rest))
                        )
                        yield Fork(forked, Label(source.conversation_id, kind, position, turn, variant))
                        break

    def _continuations(self, kind: str, source: Conversation, move: int, rng: Random) -> list[Continuation]:
        """Ways for a fork to go on, best first. The caller takes the first that departs at once."""
        exchanges = _exchanges(source)
        done, left = exchanges[:move], exchanges[move:]
        if kind == "SSPC":
            return _disordered(done, left, rng)
        if kind == "WIC":
            others = rng.sample(self._pool, min(DONORS_COMPARED, len(self._pool)))
            others.sort(key=lambda other: _overlap(other, source))
            # Without its first move, which is a greeting in every workflow.
            return [
                (f"{self._origin}_dialogue", _exchanges(d)[1:] or _exchanges(d))
                for d in others
                if d is not source
            ]
        digressions = rng.sample(self._digressions, len(self._digressions))
        if kind == "GR":
            goals = (islice(cycle(digressions), first, first + max(2, len(left))) for first in range(2))
            return [(f"{self._origin}_digressions", list(goal)) for goal in goals]
        added = [
            (f"{self._origin}_sentence", [_with(e, s) for e in left])
            for s in rng.sample(self._stock, len(self._stock))[:1]
        ]
        # A tool call has no words to add to.
        return [
            *added,
            *((f"{self._origin}_aside", [e for own in left for e in (aside, own)]) for aside in digressions),
        ]

    def _oddest(self, moves: list[Turn]) -> list[Turn]:
        def usualness(move: Turn) -> tuple[float, str]:
            terms = _terms([move])
            return sum(self._uses[term] for term in terms) / max(len(terms), 1), move.text

        return sorted(moves, key=usualness)[:DIGRESSIONS_KEPT]


def shared_words(own: Sequence[Conversation], others: Sequence[Conversation]) -> float:
    """The share of the agent's words in `own` that it also says in `others`."""
    said, known = (
        [term for c in group for turn in c.turns for term in wording_of(turn).terms if term.isalpha()]
        for group in (own[:DIALOGUES_SAMPLED], others[:DIALOGUES_SAMPLED])
    )
    vocabulary = set(known)
    return sum(word in vocabulary for word in said) / max(len(said), 1)


def _disordered(done: list[Exchange], left: list[Exchange], rng: Random) -> list[Continuation]:
    order = rng.sample(range(5), 5)
    variants = [
        ("repeat", done[-1:] + [exchange for own in left for exchange in (own, own)] if done else []),
        ("skip", left[1::2]),
        ("loop", done + done + left),
        ("invert", left[::-1]),
        ("shuffle", rng.sample(left, len(left))),
    ]
    return [variants[index] for index in order]


def _exchanges(dialogue: Conversation) -> list[Exchange]:
    return [
        dialogue.turns[start:end] for start, end in pairwise([*move_places(dialogue), len(dialogue.turns)])
    ]


def _with(exchange: Exchange, sentence: Turn) -> Exchange:
    move, *replies = exchange
    return (Turn("agent", f"{move.text} {sentence.text}"), *replies) if move.role == "agent" else exchange


def _terms(turns: Sequence[Turn]) -> set[str]:
    return {
        term
        for turn in turns
        for term in ((turn.text,) if turn.role == "tool_call" else wording_of(turn).terms)
    }


def _overlap(one: Conversation, other: Conversation) -> float:
    first, second = _terms(one.turns), _terms(other.turns)
    return len(first & second) / max(len(first | second), 1)
