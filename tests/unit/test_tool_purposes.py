import json

import pytest

from offscript.detector import Call, History, tool_purposes


def purposes(*names, outcome="succeeded"):
    """Of a look-up, a second call that repeats what was known, and a hang-up."""
    histories = []
    for n in range(3):
        steps = [({"user": n}, {"order": f"A{n}", "item": f"B{n}"}), ({"order": f"A{n}"}, True), ({}, None)]
        calls = [
            Call(turn, name, arguments, outcome, "neither", result=json.dumps(result))
            for turn, (name, (arguments, result)) in enumerate(zip(names, steps, strict=False))
        ]
        histories.append(History(calls, len(calls)))
    return list(tool_purposes(histories).values())


@pytest.mark.parametrize(
    ("name", "purpose"),
    [
        ("cancelOrder", "change"),
        ("bestellung_stornieren", "change"),
        ("get_refund_status", "answer"),
        ("calculate", "reasoning"),
        ("think", "reasoning"),
    ],
)
def test_the_closing_call_with_a_receipt_is_a_change_unless_its_name_says_otherwise(name, purpose):
    assert purposes("kunde", name, "hang_up") == ["aid", purpose, "aid"]


def test_a_closing_call_that_brings_news_is_an_answer():
    assert purposes("kunde") == ["answer"]


def test_a_tool_that_never_succeeded_is_known_by_its_name_alone():
    assert purposes("kunde", "cancel_order", outcome="failed") == ["aid", "change"]
