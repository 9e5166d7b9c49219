"""`confirmed` needs a plain yes, to a question about this action and these values."""

import json

import pytest

import offscript
from offscript import Conversation, Turn
from tests.support.processes import ROOT

ASKED = [Turn("agent", "Shall I cancel W1?"), Turn("user", "Yes.")]
CANCEL, FAILED = (Turn("tool_call", "cancel", {"id": "W1"}, result) for result in ("ok", "Error: busy"))


@pytest.fixture
def is_confirmed(tmp_path, encoder):
    (tmp_path / "rules.yml").write_text("[{name: ask-first, step: '*', confirmed: true}]")
    rules = offscript.load_rules(tmp_path / "rules.yml", encoder=encoder)
    return lambda *turns: not rules.check([Conversation("c", turns)])


def test_a_yes_covers_only_what_was_asked(is_confirmed):
    def is_right(question, answer, tool, arguments, **wanted):
        turns = Turn("agent", question), Turn("user", answer), Turn("tool_call", tool, arguments, "ok")
        return is_confirmed(*turns) == wanted["is_confirmed"]

    cases = map(json.loads, (ROOT / "tests/cases/speech/confirmed.jsonl").read_text().splitlines())
    assert [case for case in cases if not is_right(**case)] == []


def test_a_yes_stands_until_it_is_used_or_taken_back(is_confirmed):
    detail = [Turn("agent", "What is the reason?"), Turn("user", "The reason is a change of plans.")]
    assert is_confirmed(*ASKED, *detail, CANCEL)
    assert is_confirmed(*ASKED, FAILED, *detail, CANCEL)
    assert not is_confirmed(*ASKED, CANCEL, *detail, CANCEL)
    assert not is_confirmed(*ASKED, Turn("user", "Wait, don't."), CANCEL)


def test_the_id_may_come_from_the_request(is_confirmed):
    asked = [Turn("agent", "Shall I cancel it?"), Turn("user", "Yes.")]
    assert is_confirmed(Turn("user", "I want to cancel W1."), *asked, CANCEL)
    assert not is_confirmed(Turn("user", "I want to cancel W2."), *asked, CANCEL)


@pytest.mark.parametrize("arguments", [None, "W1", ["W1"], {"id": None, "deep": [{"a": []}], "amount": ""}])
def test_arguments_of_any_shape_are_read(is_confirmed, arguments):
    assert is_confirmed(*ASKED, Turn("tool_call", "cancel", arguments, "ok"))
