"""A tool call's arguments, result and failure: their values, their size and their masking."""

import json
import re
from collections import Counter
from functools import reduce
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript import Turn
from offscript.references.embedding import checked, in_any_format
from offscript_consumers import limits
from offscript_consumers.conversation import without_tokens
from offscript_consumers.limits import cached_by_size
from offscript_consumers.masking import mask, mask_result, masked
from tests.support.samples import read

# Of a plain result that is cut. The rest is room for its mark.
TEXT_KEPT = limits.RESULT_CHARACTERS - 38


def call(**fields):
    return checked([{"turns": [{"role": "tool_call", "text": "find", **fields}]}])[0].turns[0]


def masked_call(**fields):
    (turn,) = masked(checked([{"turns": [call(**fields).as_json()]}]))[0].turns
    return Turn(**json.loads(without_tokens(json.dumps(turn.as_json()))))


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def test_a_turn_is_hashable_and_writes_only_what_it_has():
    full = Turn("tool_call", "find", {"ids": [1]}, "", error=True)
    assert len({full, Turn("tool_call", "find", {"ids": [1]}, "", True), Turn("tool_call", "find")}) == 2
    assert full.bare().as_json() == {"role": "tool_call", "text": "find"}
    assert full.as_json() == full.bare().as_json() | {"arguments": {"ids": [1]}, "result": "", "error": True}
    assert call(**full.as_json()) == in_any_format({"turns": [full]}).turns[0] == full
    assert in_any_format([Turn("user", "Hi"), full]).turns[1] == full


def test_speech_has_no_details():
    assert call(role="agent", arguments={"a": 1}, result="x", error=True) == Turn("agent", "find")


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ('{"a": 1}', {"a": 1}),
        (json.dumps('{"a": 1}'), {"a": 1}),
        ("{not json", "{not json"),
        ("", None),
        ({}, {}),
        ('{"a": NaN, "b": "\\u0000"}', {"a": "nan", "b": "\ufffd"}),
        ({1: (2, 3)}, {"1": [2, 3]}),
    ],
)
def test_arguments_become_json(given, read):
    assert call(arguments=given).arguments == read


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ('{"a": 1}', '{"a": 1}'),
        ({"é": [1, None]}, '{"é":[1,null]}'),
        (False, "false"),
        ([], "[]"),
        ([{"type": "text", "text": "a"}, {"type": "image"}, {"type": "text", "text": "b"}], "a\nb"),
        ({"content": [{"type": "text", "text": "a"}]}, "a"),
        ([{"type": "file", "name": "a"}], '[{"type":"file","name":"a"}]'),
    ],
)
def test_a_result_becomes_text(given, read):
    assert call(result=given).result == read


@pytest.mark.parametrize(
    ("fields", "result", "failed"),
    [
        ({"result": "Error: not found"}, "Error: not found", False),
        ({"result": {"error": "no"}}, '{"error":"no"}', False),
        ({"error": "FALSE", "status": "success"}, None, False),
        ({"error": "TRUE"}, None, True),
        ({"error": "timed out"}, "timed out", True),
        ({"is_error": True, "result": "x"}, "x", True),
        ({"status": "error"}, None, True),
        ({"result": {"content": [{"type": "text", "text": "x"}], "isError": True}}, "x", True),
    ],
)
def test_only_the_log_says_that_a_call_failed(fields, result, failed):
    assert (call(**fields).result, call(**fields).error) == (result, failed)


def test_personal_data_is_masked_and_ids_stay_apart():
    ids = {"item_ids": ["1008292230", "1008292231"], "orderId": "112-1234567-1234567", "a": "ORD-123456789"}
    ids |= {"cents": 1234567890, "1008292230": 2}
    personal = {"to": ["ann@example.org"], "user_id": "+44 20 7946 0958", "caller_id": "5550109999"}
    personal |= {"id": "4111111111111111", "phone": 5550109999, "contact": "5550109999", "ann@example.org": 1}
    turn = masked_call(arguments=ids | personal, result={"note": "Call\n5550109999"})
    assert turn.arguments == ids | {
        "to": ["[email]"],
        "user_id": "[phone]",
        "caller_id": "[phone]",
        "id": "[card]",
        "phone": "[phone]",
        "contact": "[phone]",
        "[email]": 1,
    }
    assert json.loads(turn.result) == {"note": "Call\n[phone]"}


@pytest.mark.parametrize(
    "secret", ["ann.other@example.org", "4111 1111 1111 1111", "+44 20 7946 0958", "sk-" + "a1" * 16]
)
def test_a_cut_leaves_no_half_of_a_secret(secret):
    for inside in (1, 4, len(secret) // 2, len(secret) - 1, len(secret)):
        result, argument = (
            f"{'_' * (length - inside - 1)} {secret} {'_' * limits.ARGUMENTS_CHARACTERS}"
            for length in (TEXT_KEPT, limits.ARGUMENT_CHARACTERS)
        )
        turn = masked_call(result=result, arguments={"note": argument})
        left = {text.removesuffix("[cut]").strip("_ ") for text in (turn.result, turn.arguments["note"])}
        assert left == {mask(secret) if inside == len(secret) else ""}


def test_huge_and_deep_details_are_cut_and_keep_their_ids():
    deep = reduce(lambda inner, _: [inner], range(100_000), [])
    arguments = {"body": "x" * 5_000_000, "deep": deep, "rows": list(range(1_000_000)), "user_id": "u-1"}
    turn = masked_call(arguments=arguments, result="a@b.c " * 1_000_000)
    assert masked_call(arguments="[" * 1_000_000, result=deep).result.startswith("[[[")
    assert (turn.arguments["user_id"], turn.arguments["rows"][:2]) == ("u-1", [0, 1])
    assert turn.result.count("[email]") == (TEXT_KEPT + 1) // len("a@b.c ")
    assert masked_call(arguments=dict(reversed(arguments.items()))).arguments == turn.arguments


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_long_result_stays_json_and_keeps_its_small_fields(write):
    result = call(result=write({"rows": [{"id": n} for n in range(9_999)], "error": {"code": 7}})).result
    assert len(result) <= limits.RESULT_CHARACTERS
    assert (json.loads(result)["rows"][1], json.loads(result)["error"]) == ({"id": 1}, {"code": 7})


@pytest.mark.parametrize("write", [json.dumps, repr, lambda value: json.dumps(value, indent=4)])
def test_a_catalogue_is_kept_whole(write):
    rows = {"rows": [{"id": n, "note": "é" * 250} for n in range(125)]}
    logged = write(rows)[: limits.RESULT_CHARACTERS]
    turn = call(arguments=rows, result=logged)
    assert (len(logged) > 32_000, turn.result, turn.arguments) == (True, logged, rows)


@pytest.mark.parametrize("opening", ["", "[INFO] ", '{"rows": [', '"'])
@pytest.mark.parametrize("last", ["x", "password:", 'password: "abc', "-----BEGIN PRIVATE KEY-----abc"])
def test_a_cut_text_ends_with_its_mark_however_often_it_is_read_or_masked(opening, last):
    text = f"{opening}{last:_>{TEXT_KEPT - len(opening)}}".replace("_p", " p") + " y" * 100
    once = call(result=text).result
    assert re.search(r" \[sha:\w{24}\]$", once)
    assert call(result=once).result == once != call(result=text + "y").result
    hidden = mask_result(once, b"key")
    assert re.search(r" \[cut\]#\w{10}$", hidden)
    assert mask_result(hidden, b"key") == hidden


def test_arguments_that_contain_themselves_are_cut_where_they_repeat():
    order = {"id": 7, "items": []}
    order["items"] += [{"sku": n, "order": order} for n in range(50)]
    items = call(arguments=order).arguments["items"]
    assert [item["sku"] for item in items] == list(range(50))
    assert items[0]["order"].startswith("[sha:")


def test_few_long_texts_are_cached_and_many_short_ones():
    read = []
    cached = cached_by_size(lambda text: read.append(len(text)))
    for text in [f"{n:{length}}" for length in (500, 60_000) for n in range(200)] * 2:
        cached(text)
    assert Counter(read) == {500: 200, 60_000: 400}


TEXTS = st.builds(str.__mul__, st.sampled_from(["a", '"', "\x01é"]), st.sampled_from([1, 150, 900, 5_000]))
VALUES = st.recursive(TEXTS | st.floats(), lambda v: st.lists(v) | st.dictionaries(TEXTS, v), max_leaves=30)


@mock.patch.object(limits, "ARGUMENTS_CHARACTERS", 4_000)
@given(st.lists(VALUES, max_size=8))
def test_arguments_are_json_within_the_limit_and_read_the_same_again(value):
    once = call(arguments=value).arguments
    assert len(compact(once)) <= limits.ARGUMENTS_CHARACTERS
    assert call(arguments=once).arguments == once


@pytest.mark.parametrize(
    ("outcome", "roles"), [({}, ["agent", "tool_call"]), ({"result": "found"}, ["tool_call", "agent"])]
)
def test_text_beside_a_call_that_has_yet_to_run_was_said_before_it(outcome, roles):
    call = {"type": "tool_call", "id": "1", "name": "get_order", "arguments": {}, **outcome}
    reply = {"role": "assistant", "parts": [call, {"type": "text", "content": "Your order."}]}
    (conversation,), _ = read(
        [{"conversation_id": "c", "messages": [{"role": "user", "content": "Hi"}, reply]}]
    )
    assert [turn.role for turn in conversation.turns] == ["user", *roles]
