"""From conversations to what rules are held against. Only what these rules need is embedded."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from offscript.detector import Call, History, Rule, Says, Stance, call_of, pending_calls, steps_said
from offscript.encoding.encoder import Encoder, Progress
from offscript.references.embedding import consent_of
from offscript_consumers.conversation import Conversation, Role
from offscript_consumers.masking import mask


class HistoryReader:
    def __init__(self, rules: Sequence[Rule], encoder: Callable[[], Encoder]) -> None:
        steps = (step for rule in rules for step in (*rule.step, *rule.after, *rule.then))
        self._spoken = {step for step in steps if isinstance(step, Says)}
        self._needs_consent = any(rule.confirmed or rule.unless_refused for rule in rules)
        self._encoder = encoder

    def read(self, conversations: Sequence[Conversation], progress: Progress | None = None) -> list[History]:
        stances, said = {}, {}
        if self._needs_consent:
            texts, masked = _texts(conversations, "user")
            vectors = self._encoder().encode(masked, progress=progress)
            stances = dict(zip(texts, map(consent_of(self._encoder()).stance, masked, vectors), strict=True))
        if self._spoken:
            texts, masked = _texts(conversations, "agent")
            encode = partial(self._encoder().encode, progress=progress)
            said = dict(zip(texts, steps_said(self._spoken, masked, encode), strict=True))
        return [_history(conversation, stances, said) for conversation in conversations]


def _history(conversation: Conversation, stances: dict[str, Stance], said: dict[str, list[str]]) -> History:
    calls, spoken = [], defaultdict(list)
    stance: Stance = "neither"
    pending = set() if conversation.finished else pending_calls(conversation.turns)
    for index, turn in enumerate(conversation.turns):
        if turn.role == "user":
            stance = stances.get(turn.text, "neither")
        elif turn.role == "tool_call":
            calls.append(call_of(turn, index, stance, pending=index in pending))
        else:
            for step in said.get(turn.text, ()):
                spoken[step].append(Call(index, step, None, "succeeded", stance))
    return History(calls, len(conversation.turns) if conversation.finished else None, spoken)


def _texts(conversations: Sequence[Conversation], role: Role) -> tuple[list[str], list[str]]:
    """A role's distinct texts, and their masked forms, which are what the service would read."""
    texts = list({turn.text for c in conversations for turn in c.turns if turn.role == role})
    return texts, list(map(mask, texts))
