"""From conversations to what rules are held against. Only what these rules need is embedded."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from offscript.detector import (
    Call,
    History,
    Rule,
    Says,
    SpokenStep,
    Stance,
    Utterance,
    call_of,
    pending_calls,
)
from offscript.encoding.encoder import Encoder, Progress
from offscript.references.embedding import consent_of
from offscript_consumers.conversation import Conversation, Role
from offscript_consumers.masking import mask


class HistoryReader:
    def __init__(self, rules: Sequence[Rule], encoder: Callable[[], Encoder]) -> None:
        steps = (step for rule in rules for step in (*rule.step, *rule.after, *rule.then))
        self._encoder, self._asks_consent = (
            encoder,
            any(rule.confirmed or rule.unless_refused for rule in rules),
        )
        self._spoken = {step: SpokenStep(step, encoder().encode) for step in steps if isinstance(step, Says)}

    def read(self, conversations: Sequence[Conversation], progress: Progress | None = None) -> list[History]:
        stances = self._stances(_texts(conversations, "user"), progress) if self._asks_consent else {}
        steps = self._steps(_texts(conversations, "agent"), progress) if self._spoken else {}
        histories = []
        for conversation in conversations:
            calls, spoken = [], defaultdict(list)
            stance: Stance = "neither"
            pending = set() if conversation.finished else pending_calls(conversation.turns)
            for index, turn in enumerate(conversation.turns):
                if turn.role == "user":
                    stance = stances.get(turn.text, "neither")
                elif turn.role == "tool_call":
                    call = call_of(turn, index, stance)
                    calls.append(replace(call, is_pending=True) if index in pending else call)
                else:
                    for step in steps.get(turn.text, ()):
                        spoken[step].append(Call(index, step, None, "succeeded", stance))
            histories.append(
                History(calls, len(conversation.turns) if conversation.finished else None, spoken)
            )
        return histories

    def _stances(self, texts: dict[str, str], progress: Progress | None) -> dict[str, Stance]:
        encoder, read = self._encoder(), list(texts.values())
        return dict(
            zip(
                texts,
                map(consent_of(encoder).stance, read, encoder.encode(read, progress=progress)),
                strict=True,
            )
        )

    def _steps(self, texts: dict[str, str], progress: Progress | None) -> dict[str, list[str]]:
        encode = partial(self._encoder().encode, progress=progress)
        said = zip(texts, Utterance.of_each(list(texts.values()), encode), strict=True)
        return {text: [name for name, step in self._spoken.items() if step.is_in(own)] for text, own in said}


def _texts(conversations: Sequence[Conversation], role: Role) -> dict[str, str]:
    """Each with its masked form, which is what the service would read."""
    distinct = {
        turn.text for conversation in conversations for turn in conversation.turns if turn.role == role
    }
    return {text: mask(text) for text in distinct}
