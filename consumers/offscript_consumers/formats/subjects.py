"""Find the conversation of a rejected record, so that it is held back and its deletion finds the reject."""

import json
import re
from contextlib import suppress

from offscript_consumers.errors import Subject, Unreadable
from offscript_consumers.formats import plain
from offscript_consumers.formats.fields import Json, at, first, objects, read_name, respelled
from offscript_consumers.formats.mapping import LogMapping, look_up
from offscript_consumers.formats.otel import otlp
from offscript_consumers.records import Record

QUOTED_CHARACTERS = 10_000
NOBODY = Subject(quote="")
# Finds an id in JSON that is damaged, or that an envelope has escaped.
_ID = re.compile(
    r"""(?:conversation|session|thread|chat|dialogue|sender)_?id\\*["']\s*:\s*"""
    r"""(?:\\*["']([^"'\\]{1,512})\\*["']|(\d{1,64})\s*[,}])""",
    re.IGNORECASE,
)


def of_object(data: Json, record: Record, mapping: LogMapping, *, is_alone: bool) -> Subject:
    if otlp.is_otlp(data):
        # A batch of spans has many conversations, and their ids may be in other batches.
        return NOBODY
    fields, written = respelled(data), json.dumps(data, ensure_ascii=False, default=str)
    name = text = time = None
    with suppress(Unreadable):
        places = objects([fields, fields.get("metadata"), at(data, "request", "metadata")])
        name = read_name(mapping.labels(data, record).get("conversation_id"), "conversation_id")
        name = name or next(filter(None, (plain.id_in(respelled(place)) for place in places)), None)
        name = name or read_name(data.get("id") if "turns" in data else None, "conversation_id")
        text = look_up(data, mapping.text) or first(fields, *plain.TEXT_FIELDS)
        time = mapping.read_time(plain.time_in(data, mapping))
    quote = None if is_alone else written[:QUOTED_CHARACTERS]
    return Subject(name or _id_in_text(written), True, text if isinstance(text, str) else None, time, quote)


def of_bytes(record: Record, mapping: LogMapping) -> Subject:
    name = None
    with suppress(Unreadable):
        name = read_name(mapping.labels({}, record).get("conversation_id"), "conversation_id")
    return Subject(name or _id_in_text(record.value.decode(errors="replace")))


def _id_in_text(text: str) -> str | None:
    found = _ID.search(text)
    return found and read_name(found[1] or found[2], "conversation_id")
