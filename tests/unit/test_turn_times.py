"""A record whose times are only on its turns took place at the last of them."""

import json

import pytest

from offscript_consumers.events import Position, Record
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.mapping import LogMapping

FIRST, LAST = 1_770_000_000, 1_770_000_060


def turns(role, text, time, times=(FIRST, LAST)):
    return [{role: who, text: "Hi", time: at} for who, at in zip(("user", "assistant"), times, strict=True)]


def time_of(record, **mapping):
    (event,) = decode(
        Record(json.dumps(record).encode(), Position("f", 1), "o"), LogMapping(**mapping)
    ).events
    return event.timestamp


@pytest.mark.parametrize(
    ("record", "mapping"),
    [
        ({"id": "c", "turns": turns("role", "text", "timestamp")}, {}),
        ({"id": "c", "turns": turns("role", "text", "createdAt", ("x", "2026-02-02T02:41:00Z"))}, {}),
        ({"conversation_id": "c", "messages": turns("role", "content", "timestamp")}, {}),
        ({"id": "c", "conversations": turns("from", "value", "time")}, {}),
        (
            {"id": "c", "log": turns("who", "says", "sent")},
            {"turns": "log", "role": "who", "text": "says", "timestamp": "sent"},
        ),
    ],
)
def test_a_record_takes_the_time_of_its_last_turn(record, mapping):
    assert time_of(record, **mapping) == LAST


@pytest.mark.parametrize("times", [(0.5, 12.3), ("00:01", "00:09")])
def test_an_offset_into_a_call_is_no_time(times):
    assert time_of({"id": "c", "turns": turns("role", "text", "time", times)}) is None
