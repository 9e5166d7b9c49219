"""Whose a rejected record is, so that the conversation is held back and its deletion finds the reject."""

import json
import re
from contextlib import suppress

from offscript_consumers.errors import Unreadable
from offscript_consumers.formats import plain
from offscript_consumers.formats.fields import Json, at, first, read_name
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.otel import otlp
from offscript_consumers.formats.paths import look_up
from offscript_consumers.records import Record, Subject

QUOTED_CHARACTERS = 10_000
# In JSON that is damaged, or that an envelope has escaped.
_ID = re.compile(
    r"""(?:conversation|session|thread|chat|dialogue|sender)_?id\\*["']\s*:\s*"""
    r"""(?:\\*["']([^"'\\]{1,512})\\*["']|(\d{1,64})\s*[,}])""",
    re.IGNORECASE,
)


def of_object(data: Json, record: Record, mapping: LogMapping, *, is_alone: bool) -> Subject:
    if otlp.recognises(data):
        # A batch of spans has many conversations, and their ids may be in other batches.
        return Subject(quote="")
    fields, written = plain.respelled(data), json.dumps(data, ensure_ascii=False, default=str)
    name = text = time = None
    with suppress(Unreadable):
        own = read_name(mapping.labels(data, record).get("conversation_id"), "conversation_id")
        places = (fields, fields.get("metadata"), at(data, "request", "metadata"))
        names = (plain.id_in(plain.respelled(place)) for place in places if isinstance(place, dict))
        name = own or next(filter(None, names), None)
        name = name or read_name(data.get("id") if "turns" in data else None, "conversation_id")
        text = look_up(data, mapping.text) or first(fields, *plain.TEXT_FIELDS)
        time = mapping.read_time(look_up(data, mapping.timestamp) or first(fields, *plain.TIME_FIELDS))
    return Subject(
        name or _named_in(written),
        True,
        text if isinstance(text, str) else None,
        time,
        None if is_alone else written[:QUOTED_CHARACTERS],
    )


def of_bytes(record: Record, mapping: LogMapping) -> Subject:
    name = None
    with suppress(Unreadable):
        name = read_name(mapping.labels({}, record).get("conversation_id"), "conversation_id")
    return Subject(name or _named_in(record.value.decode(errors="replace")))


def _named_in(text: str) -> str | None:
    found = _ID.search(text)
    return found and read_name(found[1] or found[2], "conversation_id")
