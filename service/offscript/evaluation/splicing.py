"""Fork dialogues without a model, from pieces of other dialogues. Nothing here knows any language."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, pairwise
from random import Random

from offscript.detector import sentences, wording_of
from offscript.evaluation.examples import Fork, make_fork, move_places, planned_forks
from offscript_consumers.conversation import Conversation, Turn

# A move, and what the user then says.
Exchange = tuple[Turn, ...]
Continuation = tuple[str, list[Exchange]]

DONORS_COMPARED, DIGRESSIONS_KEPT, DIALOGUES_SAMPLED = 8, 12, 100
# Shorter sentences are mostly names and figures.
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
        for label in planned_forks(source):
            # Seeded without the position, so that a source's forks of one type differ in little else.
            rng = Random(f"{self._seed} {source.conversation_id} {label.type}")
            move = move_places(source).index(label.turn)
            for variant, rest in self._continuations(label.type, source, move, rng):
                if rest and rest[0][0].bare() != source.turns[label.turn].bare():
                    yield make_fork(source, label, variant, chain(*rest))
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
            # Without the first move, which is a greeting in every workflow.
            dialogues = (_exchanges(other) for other in others if other is not source)
            return [(f"{self._origin}_dialogue", dialogue[1:] or dialogue) for dialogue in dialogues]
        digressions = rng.sample(self._digressions, len(self._digressions))
        if kind == "GR":
            goals = (islice(cycle(digressions), first, first + max(2, len(left))) for first in range(2))
            return [(f"{self._origin}_digressions", list(goal)) for goal in goals]
        stock = rng.sample(self._stock, len(self._stock))[:1]
        added = [(f"{self._origin}_sentence", [_with(e, sentence) for e in left]) for sentence in stock]
        # A tool call has no words to add to, so an aside goes before each exchange instead.
        asides = ([e for exchange in left for e in (aside, exchange)] for aside in digressions)
        return added + [(f"{self._origin}_aside", exchanges) for exchanges in asides]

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
        ("repeat", done[-1:] + [exchange for once in left for exchange in (once, once)] if done else []),
        ("skip", left[1::2]),
        ("loop", done + done + left),
        ("invert", left[::-1]),
        ("shuffle", rng.sample(left, len(left))),
    ]
    return [variants[index] for index in order]


def _exchanges(dialogue: Conversation) -> list[Exchange]:
    bounds = [*move_places(dialogue), len(dialogue.turns)]
    return [dialogue.turns[start:end] for start, end in pairwise(bounds)]


def _with(exchange: Exchange, sentence: Turn) -> Exchange:
    move, *replies = exchange
    return (Turn("agent", f"{move.text} {sentence.text}"), *replies) if move.role == "agent" else exchange


def _terms(turns: Sequence[Turn]) -> set[str]:
    return set(chain(*((t.text,) if t.role == "tool_call" else wording_of(t).terms for t in turns)))


def _overlap(one: Conversation, other: Conversation) -> float:
    first, second = _terms(one.turns), _terms(other.turns)
    return len(first & second) / max(len(first | second), 1)
