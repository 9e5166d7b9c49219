"""Reading a rules file, and what its rules on tools mean."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import offscript
from offscript import OffscriptError
from offscript.detector import Habit, Rule, Says
from offscript.rules.parsing import MOST_BYTES, rules_in
from offscript.rules.suggesting import _written

FILE = """\
workflow: 007
rules:
  - name: no
    step: [cancel_*, "*_refund"]
    after: {says: "¿Cuál es su número, por favor?"}
    same: id
    tolerate: 2%
  - {name: never-delete, step: delete, never: yes}
"""


def parse_rules(text, label):
    rules = rules_in(text, label, lambda: pytest.fail("parsing needs no encoder"))
    return rules.declared, rules.workflow


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "rules.yaml").write_text(FILE, encoding, newline=newline)
    rules = offscript.load_rules(tmp_path / "rules.yaml")
    first, second = rules.declared
    assert (rules.workflow, first.name, first.tolerate) == ("007", "no", 0.02)
    assert first.rule == Rule(("cancel_*", "*_refund"), ("¿Cuál es su número, por favor?",), same=("id",))
    assert isinstance(first.rule.after[0], Says)
    assert second.rule.in_words() == "delete is never called"


@pytest.mark.parametrize(
    ("lines", "line", "fix"),
    [
        ("step: pay|aftr: check", 4, "write `after`"),
        ("step: pay", 2, "add one of after"),
        ("after: check", 2, "no step; add one"),
        ("step: *_pay|never: true", 3, "in quotes"),
        ("step: pay, refund|never: true", 3, "`step: [pay, refund]`"),
        ("step: {says: Your name, please?}|required: true", 3, "in quotes"),
        ("step: {says: Your name, please}|required: true", 3, "with the quotes"),
        ("step: [pay|never: true", 3, "close each ["),
        ("step: pay|after: a|after: b", 5, "write a list"),
        ("step: pay|after:", 4, "a tool's name"),
        ("step: pay|at_most: once", 4, "a whole number"),
        ("step: pay|confirmed: maybe", 4, "true or false"),
        ("step: pay|confirmed: true|tolerate: 5", 5, "0.02 or 2%"),
        ("step: pay|confirmed: true|tolerate: nan", 5, "0.02 or 2%"),
        ("step: pay|at_most: -1", 4, "a whole number"),
        ("step: pay|after: {says: [a, '']}", 4, "`says` takes a sentence"),
        (f"step: pay|after: {'a' * 301}", 4, "at most 300 characters"),
        ("step: pay|required: true|never: true", 5, "remove one"),
        ("step: pay|confirmed: true|same: id", 5, "add one of after, then"),
        ("step: pay|never: true\n  - {name: a, step: b, never: true}", 5, "another name"),
        ("step: pay\n\tnever: true", 4, "spaces, not tabs"),
    ],
)
def test_a_mistake_gives_its_line_and_the_fix(lines, line, fix):
    with pytest.raises(OffscriptError) as caught:
        parse_rules("rules:\n  - name: a\n    " + lines.replace("|", "\n    "), "my.yaml")
    assert str(caught.value).startswith(f"my.yaml, line {line}: ")
    assert fix in str(caught.value)


@given(st.integers(0, len(FILE)), st.integers(0, 5), st.text("-:[]{}*&\"' \n\t?\0a1", max_size=4))
def test_any_slip_of_the_hand_gives_rules_or_a_clear_error(at, removed, typed):
    try:
        declared, _ = parse_rules(FILE[:at] + typed + FILE[at + removed :], "my.yaml")
    except OffscriptError as error:
        refusal = str(error)
    else:
        refusal = "my.yaml"
        assert all(one.name and one.rule.step for one in declared)
    assert refusal.startswith("my.yaml")


@pytest.mark.parametrize(
    "text", ["no", "007", "*_order", "a: b #c", "[x]", 'say "hi" \\', "¿Qué? 🙂", "a " * 45 + "b"]
)
def test_a_drafted_rule_reads_back_whatever_its_steps_are_called(text):
    rule = Rule((text,), after=(Says(text), text), same=(text,))
    (read,), _ = parse_rules("rules:\n" + _written(Habit(rule, 100, 2), text, 100), "")
    assert (read.name, read.rule, read.tolerate) == (text, rule, 0.03)
    assert [isinstance(step, Says) for step in read.rule.after] == [True, False]


def test_no_break_spaces_are_spaces():
    assert parse_rules(FILE.replace(" ", "\xa0"), "") == parse_rules(FILE, "")


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "big.yaml").write_bytes(b"#" * (MOST_BYTES + 1))
    with pytest.raises(OffscriptError, match="256 KiB"):
        offscript.load_rules(tmp_path / "big.yaml")


def turns_that_break(rule, calls, finished=True):
    """`pay:1` has the id 1, and `pay!` fails."""
    turns = []
    for word in calls.split():
        tool, _, value = word.rstrip("!").partition(":")
        details = {"arguments": {"id": value} if value else None, "error": word.endswith("!")}
        turns.append({"role": "tool_call", "text": tool, **details})
    rules = rules_in(f"[{{name: r, {rule}}}]", "", lambda: pytest.fail("rules on tools need no encoder"))
    return [found.turn for found in rules.check([{"turns": turns, "finished": finished}])]


@pytest.mark.parametrize(
    ("rule", "calls", "turns"),
    [
        ("step: [pay_*, send], after: get", "pay_a send get pay_b", [0, 1]),
        ("step: pay, after: get, same: id", "get:1 get:2! pay:1 pay:2 pay:3", [3, 4]),
        ("step: pay, after: get, same: id", "get pay:1 pay", [1]),
        ("step: '*', after: get", "get get", [0]),
        ("step: pay, then: mail", "pay mail pay! pay", [3]),
        ("step: pay, then: mail, same: id", "pay:1 pay:2 mail:2", [0]),
        ("step: [a, b], at_most: 2", "a! a b b a", [3, 4]),
        ("step: del_*, never: true", "get del_a! Del_b", [1]),
        ("step: [a, b], required: true", "get get", [1]),
        ("step: [a, b], required: true", "get b", []),
    ],
)
def test_a_rule_on_tools_names_exactly_the_turns_that_break_it(rule, calls, turns):
    assert turns_that_break(rule, calls) == turns


@pytest.mark.parametrize("rule", ["step: pay, then: mail", "step: mail, required: true"])
def test_a_step_that_may_yet_come_is_not_missing(rule):
    assert (turns_that_break(rule, "pay", finished=False), turns_that_break(rule, "pay")) == ([], [0])
