"""What log shippers and exports wrap records in, and the ordinary log lines that travel beside them."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Record
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, spelling
from offscript_consumers.formats.found import LOG_LINE, Found, Inner
from offscript_consumers.formats.mapping import ROLES, LogMapping
from offscript_consumers.formats.values import ID_LABELS, quoted

_TIMES = ("time", "@timestamp", "timestamp")
_SHIPPER_FIELDS = ("@metadata", "source_type", "stream", "kubernetes", "host", "file", *_TIMES)
_LEVELS = ("level", "levelname", "severity")
_LISTS = (
    *("conversations", "dialogues", "dialogs", "data", "records", "events", "items", "results", "rows"),
    *("runs", "logEvents", "simulations"),
)
_SPEAKERS = {"role", "speaker", "sender", "author", "from", "who", "type", "source", "participant"}
_TEXTS = {"text", "content", "message", "utterance", "parts", "value", "body", "transcript", "said"}
# An access log has a `user` and an `agent` too, so these names need a second word.
_SPEECH_FIELD = re.compile(
    "(user|human|customer|assistant|bot|ai)_(message|text|utterance|reply|response)s?"
    "|agent_(reply|response)|(input_)?transcript|chat_history"
)
_EXCHANGES = ({"question", "answer"}, {"prompt", "completion"}, {"user", "assistant"}, {"user", "bot"})

# Docker counts bytes, and a character may take four.
PIECE_CHARACTERS = 16 * 1024 // 4
MOST_OPEN = 100
_SOURCES = ("container_id", "container_name", "kubernetes", "file", "host", "stream")


def is_envelope(data: Json) -> bool:
    has_line = (has_any(data, *_SHIPPER_FIELDS) or len(data) == 1) and _line(data) is not None
    return has_line or has_any(data, *_LEVELS, "log.level", "logger") or _listed(data) is not None


def read_envelope(data: Json, mapping: LogMapping) -> list[Found]:
    line, listed = _line(data), _listed(data)
    # A structured logger has a few words as the line, and the data in other fields.
    is_caption = line is None or (isinstance(line, str) and "{" not in line)
    if is_caption and listed is None and holds_a_conversation(data):
        name = next((name for name in data if holds_a_conversation(data[name])), _speech_field(data) or "")
        if not isinstance(inner := maybe_json(data[name]), dict):
            raise Unreadable(Reason.UNKNOWN_FORMAT, f"a log line has speech in {quoted(name)}: set a mapping")
        ids = {key: data[key] for key in ID_LABELS if key in data}
        return [Inner(ids | inner, mapping.read_time(first(data, *_TIMES)))]
    if line is not None:
        return [Inner(line, mapping.read_time(first(data, *_TIMES)), from_log=True)]
    return [LOG_LINE if listed is None else Inner(listed)]


def _line(data: Json) -> object:
    # Filebeat's `log` says where the line was read, and the line is in `message`.
    name = "message" if isinstance(data.get("message"), str) else "log"
    lines = map(data.get, ("log_processed", "json", name, "message", "msg"))
    return next((line for line in lines if isinstance(line, str | dict)), None)


def _listed(data: Json) -> object:
    return next((data[name] for name in _LISTS if isinstance(at(data, name, 0), dict)), None)


def holds_a_conversation(value: object) -> bool:
    """Whether data of an unknown shape has speech in it, so that skipping it would hide a loss."""
    if isinstance(value := maybe_json(value), dict):
        return _speech_field(value) is not None or any(map(holds_a_conversation, value.values()))
    return isinstance(value, list) and any(map(holds_a_conversation, value))


def _speech_field(data: Json) -> str | None:
    """The key of this object under which someone's words stand. Nested objects are not searched."""
    keys = {spelling(key): key for key, value in data.items() if value and isinstance(value, str | list)}
    names = [name for name in keys if _SPEECH_FIELD.fullmatch(name)]
    names += [min(pair) for pair in _EXCHANGES if pair <= keys.keys()]
    speakers = (ROLES.get(spelling(str(data[keys[name]]))) for name in keys.keys() & _SPEAKERS)
    if any(role in ("user", "agent", "tool_call") for role in speakers):
        # A logger's `message` is no speech, even if the line is about a user.
        names += sorted(keys.keys() & (_TEXTS - {"message"} if has_any(keys, *_LEVELS) else _TEXTS))
    return keys[names[0]] if names else None


def rejoined(records: Iterable[Record]) -> Iterator[Record]:
    """Joins the log lines that Docker cut at 16 KiB. Pieces that stay alone pass through, to be rejected."""
    unfinished: dict[str, list[tuple[Record, str]]] = {}
    for record in records:
        could_be_piece = b'"log"' in record.value and (unfinished or len(record.value) > PIECE_CHARACTERS)
        envelope: Any = maybe_json(record.value.decode(errors="replace")) if could_be_piece else None
        if not isinstance(envelope, dict) or not isinstance(line := envelope.get("log"), str):
            yield record
            continue
        source = json.dumps([envelope.get(name) for name in _SOURCES])
        pieces = [*unfinished.pop(source, []), (record, line)]
        joined = "".join(text for _, text in pieces)
        # Only the last piece ends in a newline.
        is_cut = not line.endswith("\n") and len(line) >= PIECE_CHARACTERS and joined.startswith("{")
        has_room = len(joined) < limits.RECORD_BYTES and len(unfinished) < MOST_OPEN
        is_whole = (not is_cut or joined.endswith("}")) and maybe_json(joined) is not joined
        if is_whole and len(pieces) > 1:
            yield replace(record, value=json.dumps(envelope | {"log": joined}).encode())
        elif is_cut and has_room and not is_whole:
            unfinished[source] = pieces
        else:
            yield from (piece for piece, _ in pieces)
    yield from (piece for pieces in unfinished.values() for piece, _ in pieces)
