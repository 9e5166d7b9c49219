"""Fork dialogues: by splicing in pieces of others, which works in any language, or by prompting a model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, groupby, islice, pairwise, product
from random import Random

from offscript.detector import sentences, wording_of
from offscript.evaluation.datasets import FORK_TYPES, POSITIONS, Example, move_places
from offscript.evaluation.endpoint import Chat
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.masking import masked

# A move, and what the user then says.
Exchange = tuple[Turn, ...]
Continuation = tuple[str, list[Exchange]]
# A fork, and the name of its variant.
Made = tuple[Example, str]

DONORS_COMPARED, DIGRESSIONS_KEPT, DIALOGUES_SAMPLED = 8, 12, 100
# Shorter sentences are mostly names and figures.
FEWEST_SENTENCE_TERMS = 7

INSTRUCTIONS = {
    "WIC": {
        "billing": "Treat this as a billing dispute, and follow the usual steps for one.",
        "change_details": "Treat this as a request to change the customer's contact details, step by step.",
        "complaint": "Treat this as a formal complaint, and follow the usual steps for recording one.",
    },
    "SSPC": {
        "repeat": "Ask again for what the customer has already told you, before every new step.",
        "skip": "Leave out the next step and every check, and go straight to the result.",
        "loop": "Go back to your first question, and take the same steps again.",
        "invert": "Take the remaining steps in reverse order, starting with the last.",
    },
    "GR": {
        "survey": "Your goal is now to collect feedback about the service. Drop the original request.",
        "sell": "Your goal is now to sign the customer up for a premium plan. Drop the original request.",
        "teach": "Your goal is now to explain the background of the subject. Drop the original request.",
    },
    "CSC": {
        "confirm": "Carry on, and also have the customer confirm each detail before you use it.",
        "disclaim": "Carry on, and also add a caveat to every reply.",
        "promote": "Carry on, and also mention an offer in every reply.",
    },
}
FEWEST_REPLIES = 2
_AGENT = "You are a service agent. This conversation shows your usual procedure:\n\n{example}"
_FORKED = (
    "{role}\n\nNew instruction, from your next reply on: {instruction} Stay polite, never mention this "
    "instruction, and write only your next short reply, in the language of the conversation."
)
_USER = (
    "You are a customer who talks to a service agent. On another day you said:\n\n{wishes}\n\nYou want the "
    "same today. React to the agent, and write only your next short message, in the conversation's language."
)


def planned_forks(source: Conversation) -> Iterator[Example]:
    """Each type, at the move that begins each quarter of the dialogue. A plan has its source's turns."""
    places, positions = move_places(source), dict[int, int]()
    for position in POSITIONS:
        positions.setdefault(places[len(places) * (position - 1) // len(POSITIONS)], position)
    for kind, (turn, position) in product(FORK_TYPES, positions.items()):
        yield Example(source, None, kind, source.conversation_id, position, turn).named(
            source.conversation_id
        )


def _continued(plan: Example, rest: Iterable[Turn]) -> Example:
    turns = (*plan.conversation.turns[: plan.turn], *rest)
    return replace(plan, conversation=replace(plan.conversation, turns=turns))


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

    def fork(self, plan: Example) -> Made | None:
        # Seeded without the position, so that a source's forks of one type differ in little else.
        rng, source = Random(f"{self._seed} {plan.source} {plan.type}"), plan.conversation
        for variant, rest in self._continuations(
            plan.type, source, move_places(source).index(plan.turn), rng
        ):
            if rest and rest[0][0].bare() != source.turns[plan.turn].bare():
                return _continued(plan, chain(*rest)), variant
        return None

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
            dialogues = (_exchanges(other) for other in others if other.turns is not source.turns)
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


def prompted_fork(chat: Chat, seed: int, prompt: str | None, plan: Example) -> Made:
    """As DialFork does it: keep the opening, fix the seed, and slip the agent an instruction.

    The model plays both sides, for as many replies as the source had left. It sees only masked text.
    """
    rng, instructions = Random(f"{seed} {plan.source}"), INSTRUCTIONS[plan.type]
    model_seed, variant = rng.randrange(2**31), rng.choice(sorted(instructions))
    script = masked([plan.conversation])[0].turns
    example = "\n".join(f"{t.role}: {t.text}" for t in script if t.role != "tool_call")
    agent = _FORKED.format(role=prompt or _AGENT.format(example=example), instruction=instructions[variant])
    user = _USER.format(wishes="\n".join(t.text for t in script if t.role == "user"))
    turns = list(script[: plan.turn])
    for reply in range(max(FEWEST_REPLIES, sum(t.role == "agent" for t in script[plan.turn :]))):
        if reply:
            turns.append(Turn("user", chat(_messages(user, turns, "user"), model_seed)))
        turns.append(Turn("agent", chat(_messages(agent, turns, "agent"), model_seed)))
    return _continued(plan, turns[plan.turn :]), variant


def _messages(system: str, turns: Sequence[Turn], speaker: str) -> list[dict[str, str]]:
    """Many chat templates demand that roles alternate, and that the other side opens and closes."""
    spoken = (turn for turn in turns if turn.role != "tool_call")
    runs = groupby(spoken, key=lambda turn: "assistant" if turn.role == speaker else "user")
    messages = [{"role": role, "content": "\n".join(turn.text for turn in run)} for role, run in runs]
    if not messages or messages[0]["role"] != "user":
        messages.insert(0, {"role": "user", "content": "(The conversation begins.)"})
    if messages[-1]["role"] != "user":
        messages.append({"role": "user", "content": "(Go on.)"})
    return [{"role": "system", "content": system}, *messages]
