"""Whether data of an unknown shape has a conversation in it. If so, skipping it would hide a loss."""

import re

from offscript_consumers.formats.fields import Json, maybe_json, spelling
from offscript_consumers.formats.mapping import ROLES

_SPEAKERS = {"role", "speaker", "sender", "author", "from", "who", "type", "source", "participant"}
_TEXTS = {"text", "content", "message", "utterance", "parts", "value", "body", "transcript", "said"}
# An access log has a `user` and an `agent` too, so these need a second word.
_SAID = re.compile(
    "(user|human|customer|assistant|bot|ai)_(message|text|utterance|reply|response)s?"
    "|agent_(reply|response)|(input_)?transcript|chat_history"
)
_EXCHANGES = ({"question", "answer"}, {"prompt", "completion"}, {"user", "assistant"}, {"user", "bot"})


def holds_a_conversation(value: object) -> bool:
    value = maybe_json(value)
    if isinstance(value, dict):
        return speech_field(value) is not None or any(map(holds_a_conversation, value.values()))
    return isinstance(value, list) and any(map(holds_a_conversation, value))


def speech_field(data: Json) -> str | None:
    """The field of this very object that holds what someone said."""
    own = {spelling(key): key for key, value in data.items() if value and isinstance(value, str | list)}
    names = [name for name in own if _SAID.fullmatch(name)]
    names += [min(pair) for pair in _EXCHANGES if pair <= own.keys()]
    # A log line's own `message` is no speech, whichever kind of account it is about.
    texts = own.keys() & (_TEXTS - {"message"} if own.keys() & {"level", "severity", "levelname"} else _TEXTS)
    if any(ROLES.get(spelling(str(data[own[name]]))) for name in own.keys() & _SPEAKERS):
        names += sorted(texts)
    return own[names[0]] if names else None
