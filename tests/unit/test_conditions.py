"""Conditions on the fields of a log."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript.references.conditions import Sieve, parse
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.reading import Account, read_conversations
from tests.support.samples import records_of
from tests.support.traffic import json_lines

FIELDS = {
    "a": {"outcome": "resolved", "survey": {"rating": 5}, "metadata": {"vip": True, "tenant": 2**60}},
    "b": {"outcome": "escalated", "survey": {"rating": "3.5"}, "metadata": {"tenant": 2**60 + 1}},
    "c": {"metadata": {"outcome": "resolved"}},
    "d": {},
}


def passing(*written):
    log = [{"conversation_id": name, "role": "user", "text": "Hi"} for name in FIELDS]
    log += [{"conversation_id": name, "end": True, **own} for name, own in FIELDS.items()]
    sieve = Sieve(written)
    records = sieve.watching(records_of(json_lines(log)))
    found = filter(sieve.passes, read_conversations(records, sieve.widened(LogMapping()), Account()))
    names = "".join(conversation.conversation_id for conversation in found)
    sieve.check()
    assert sieve.left_out == len(FIELDS) - len(names)
    return names


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["outcome=resolved"], "ac"),
        (["outcome != escalated"], "acd"),
        (["survey.rating>=3.5"], "ab"),
        (["survey.rating<4"], "b"),
        (["survey.rating=5.0", "metadata.vip=true"], "a"),
        ([f"tenant={2**60 + 1}"], "b"),
    ],
)
def test_a_field_may_be_metadata_or_anywhere_in_any_record(written, expected):
    assert passing(*written) == expected


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("outcom!=x", "field 'outcom'; these occur: .*outcome, role, survey.rating, tenant"),
        ("outcome=solved", "outcome is 'resolved' or 'escalated'"),
        ("outcome", "write a field"),
        ("rating=>4", "write a field"),
        ("rating>high", "needs a number"),
    ],
)
def test_a_mistake_is_named(written, words):
    with pytest.raises(OffscriptError, match=words):
        passing(written)


@given(st.text("ab1. =!<>\n", max_size=8))
def test_any_text_is_refused_or_is_a_condition_that_reads_back(written):
    try:
        condition = parse(written)
    except OffscriptError as error:
        assert "condition" in str(error)  # noqa: PT017
    else:
        assert parse(str(condition)) == condition
