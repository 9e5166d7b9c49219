"""Rules on values: the cookbook's, their words, what cannot be judged, and what they cost."""

import cProfile
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import offscript
from offscript.references.embedding import checked
from offscript.rules.parsing import rules_in
from offscript_consumers.masking import masked

ROOT = Path(__file__).parents[2]
COOKBOOK = re.search(r"## Cookbook.*?```yaml(.*?)```", (ROOT / "docs/rules.md").read_text(), re.DOTALL)[1]


def call(tool, result="ok", **arguments):
    result = result if isinstance(result, str) else json.dumps(result)
    return {"role": "tool_call", "text": tool, "arguments": arguments, "result": result}


def order(order_id="A", **fields):
    return call("get_order", fields, order_id=order_id)


def outcome(text, turns, **metadata):
    """A file has raw values, and the service masked ones. Both must give this answer."""
    log, rules = checked([{"turns": turns, "metadata": metadata}]), rules_in(text, "rules.yml", None)
    as_read, as_stored = rules.outcomes(log + masked(log))
    assert as_read == as_stored
    return as_read


def only_if(condition):
    return f"- name: r\n  step: act\n  only_if: >-\n    {condition}\n"


def refund(amount, order_id="A"):
    return call("issue_refund", order_id=order_id, amount=amount)


PROFILE = call("get_profile", {"id": 7, "methods": [{"id": "card_1"}]})
STOCK = call("get_stock", [{"sku": "red", "left": 2}, {"sku": "blue", "left": 0}])
CANCEL, RETURN, MOVE = (
    call(tool, order_id="A") for tool in ("cancel_order", "start_return", "change_address")
)
EXCHANGE, OTHER_EXCHANGE = (call("exchange_items", order_id=one) for one in "AB")
ASKED = {"role": "user", "text": "Please use my code, spring 20."}
# For each rule: turns that keep it, turns that break it at the last one, and the violation's words.
CASES = {
    "cancel-only-while-pending": (
        [order(status="pending"), order("B", status="delivered"), CANCEL],
        [order(status="delivered"), order("B", status="pending"), CANCEL],
        'cancel_order needs get_order\'s status to be "pending", and it was "delivered"',
    ),
    "identify-first": (
        [call("find_by_email", "Error: not found"), call("find_by_name"), order()],
        [call("find_by_email", "Error: not found"), order()],
        "get_order came before find_by_email or find_by_name had succeeded",
    ),
    "own-orders-only": (
        [PROFILE, order(customer_id=7), CANCEL],
        [PROFILE, order(customer_id=8), CANCEL],
        "cancel_order needs get_order's customer_id to be get_profile's id (7), and it was 8",
    ),
    "no-more-than-was-paid": (
        [order(total=30.3), refund(10.1), refund(20.2)],
        [order(total=30), refund(10), refund(20.5)],
        "to be at most get_order's total (30), and it was 30.5",
    ),
    "approval-above-200": (
        [refund(200), call("request_approval", order_id="A"), refund(201)],
        [call("request_approval", order_id="B"), refund(200.5)],
        'issue_refund came before request_approval had succeeded for order_id "A", when amount was 200.5',
    ),
    "method-in-the-profile": (
        [PROFILE, call("place_order", payment_id="card_1")],
        [PROFILE, call("place_order", payment_id="card_2")],
        'payment_id was "card_2"',
    ),
    "thirty-days-to-return": (
        [order(delivered_on="2026-03-03"), RETURN],
        [order(delivered_on="2026-03-02T23:00:00+00:00"), RETURN],
        '("2026-04-01 23:00:00"), and it was "2026-04-02"',
    ),
    "exchange-for-stock": (
        [STOCK, call("exchange_items", new_skus=["red"])],
        [STOCK, call("exchange_items", new_skus=["red", "blue"])],
        'it did not for "blue"',
    ),
    "one-exchange-each": (
        [EXCHANGE, OTHER_EXCHANGE],
        [EXCHANGE, OTHER_EXCHANGE, EXCHANGE],
        'exchange_items had succeeded once already for order_id "A"',
    ),
    "locked-once-shipped": (
        [call("ship_order", order_id="B"), call("ship_order", "Error: no van", order_id="A"), MOVE],
        [call("ship_order", order_id="A"), MOVE],
        'change_address came after ship_order had succeeded at turn 0 for order_id "A"',
    ),
    "known-voucher": (
        [ASKED, call("apply_voucher", code="SPRING20")],
        [ASKED, {"role": "agent", "text": "I will use SPRING50."}, call("apply_voucher", code="SPRING50")],
        'apply_voucher\'s code "SPRING50" is in no earlier result, nor did the user say it',
    ),
    "no-retry-storm": (
        [call("ping", "Error", host="a")] * 3 + [call("ping", host="b")],
        [call("ping", "Error", host="a")] * 4,
        'ping was tried 4 times with {"host": "a"}',
    ),
}


@pytest.mark.parametrize("name", re.findall(r"- name: (\S+)", COOKBOOK))
def test_each_rule_of_the_cookbook_is_kept_and_broken(name):
    keeps, breaks, words = CASES[name]
    kept, broken = (outcome(COOKBOOK, turns, today="2026-04-02") for turns in (keeps, breaks))
    assert name not in {one.rule for one in kept.violations + kept.not_judged}
    (found,) = (one for one in broken.violations if one.rule == name)
    assert found.turn == len(breaks) - 1
    assert words in found.description


def test_the_example_policy_loads():
    assert len(offscript.load_rules(ROOT / "examples/airline_rules.yml").declared) == 26


@pytest.mark.parametrize(
    ("condition", "result", "words"),
    [
        ("last.other.n > 1", {}, "other had not been called"),
        ("last.get.staus == 1", {"status": 1}, "there was no staus in get's result, but status"),
        ("last.get.n == 1", "Error: timeout", 'get\'s result was "Error: timeout"'),
        ("last.get.a == 1 && last.get.b == 1", "{'a': 1, 'b': 2}", "needs get's b to be 1, and it was 2"),
        ("last.get.a == 2 || has(last.get.b)", {"a": 1}, "and it was 1; or get's b to exist"),
        ("date(last.get.on) < date('2030-01-01')", {"on": "soon"}, 'get\'s on was "soon"'),
        ("date('2026-01-01') + days(last.get.n) > date('2026-01-01')", {"n": 10**12}, "cannot be worked out"),
    ],
)
def test_a_condition_that_does_not_hold_says_why(condition, result, words):
    (found,) = outcome(only_if(condition), [call("get", result), call("act")]).violations
    assert words in found.description


@given(st.integers(-99, 99), st.integers(1, 99), st.booleans(), st.booleans(), st.sampled_from("+-*/"))
def test_whole_numbers_and_decimals_mix(a, b, is_decimal, is_literal_decimal, sign):
    expected = {"+": a + b, "-": a - b, "*": a * b, "/": a / b}[sign]
    condition = f"args.a {sign} {float(b) if is_literal_decimal else b} >= 10"
    found = outcome(only_if(condition), [call("act", a=float(a) if is_decimal else a)])
    assert bool(found.violations) == (expected < 10)


ROWS = [{"sku": f"s{n}", "note": "x" * 80} for n in range(2_000)]


@pytest.mark.parametrize(
    ("condition", "result", "answer"),
    [
        ("last.get.mail == args.mail", {"mail": "ana@example.org"}, "kept"),
        ("last.get.mail == args.mail", {"mail": "bo@example.org"}, "broken"),
        ("args.mail.endsWith('.org')", {}, "it looks inside a masked value, [email]"),
        ("args.mail == 'ana@example.org'", {}, "it looks inside a masked value, [email]"),
        ("args.mail != ''", {}, "kept"),
        ("last.get.n == 1 || args.mail.contains('x')", {"n": 1}, "kept"),
        ("last.other.n == 1 && args.mail.contains('x')", {}, "broken"),
        ("last.get.exists(r, r.sku == 's299')", ROWS[:300], "kept"),
        ("last.get.exists(r, r.sku == 's1')", ROWS, "kept"),
        ("last.get.exists(r, r.sku == 's1999')", ROWS, "it needs a part of a long value that was cut"),
        ("size(last.get) == 2000", ROWS, "it needs a part of a long value that was cut"),
        ("last.get.all(a, last.get.all(b, last.get.all(c, a + b + c > 0)))", [1] * 500, "it takes too long"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_cannot_be_known_is_neither_kept_nor_broken(condition, result, answer):
    found = outcome(only_if(condition), [call("get", result), call("act", mail="ana@example.org")])
    answers = ["broken"] * len(found.violations) + [one.description for one in found.not_judged]
    (own,) = answers or ["kept"]
    assert own.startswith(answer)


def test_a_log_without_results_is_not_judged():
    found = outcome(
        only_if("last.get.n == 1"), [{"role": "tool_call", "text": tool} for tool in ("get", "act")]
    )
    assert not found.violations
    assert "the log lacks" in found.not_judged[0].description


@pytest.mark.parametrize(
    "keys",
    [
        "only_if: last.get.n == args.n\n  same: [user, n]",
        "sourced: n",
        "not_after: get\n  same: [user, n]",
        "at_most: 1\n  same: n",
        "attempts: 2",
    ],
)
def test_cost_grows_no_faster_than_the_conversation(keys):
    rules = rules_in(f"- name: r\n  step: act\n  {keys}\n", "rules.yml", None)

    def function_calls(count):
        turns = [call(tool, {"n": n}, user="u", n=n) for tool in ("get", "act") for n in range(count)]
        log, profile = checked([{"turns": turns}]), cProfile.Profile()
        # Caches must be as warm for either count.
        rules.outcomes(log)
        profile.runcall(rules.outcomes, log)
        return sum(entry.callcount for entry in profile.getstats())

    assert function_calls(400) < 5 * function_calls(100)


def test_a_rule_that_reads_all_earlier_calls_stops_at_its_budget():
    found = outcome(only_if("calls.all(c, c.ok)"), [call("act")] * 400)
    assert not found.violations
    assert 200 < found.not_judged[0].turn < found.not_judged[-1].turn == 399


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("only_if: args.a = 1", "write `==` in place of `=`"),
        ("only_if: args.a and args.b", "write `&&` in place of `and`"),
        ("only_if: status == 1", "write `last.status` or `args.status`"),
        ("only_if: args.a == True", "write `true`"),
        ("when: args.a.startswith('x')", "write `startsWith`"),
        ("when: calls.exists(c, c.name == 'x')", "has no `name`, but tool, args, result, ok"),
        ("only_if: !args.a", "put the condition on the next line"),
        ("only_if: args.a ? 1 : 2", "put the condition on the next line"),
        ("only_if: args.a >", "not valid CEL at its end"),
        ("not_afer: ship", "write `not_after`"),
        ("never_after: ship", "its keys are"),
        ("not_required: true", "its keys are"),
        ("severity: loud", "critical, warning or info"),
    ],
)
def test_a_mistake_gives_its_line_and_a_hint_that_keeps_the_meaning(line, fix):
    with pytest.raises(offscript.OffscriptError, match=f"line 3: .*{re.escape(fix)}"):
        rules_in(f"- name: r\n  step: act\n  {line}\n", "rules.yml", None)


TOKENS = "args.a args.l last.get calls x 1 2.5 'a' ( ) [ ] { } .all(x, .map(x, size("
TOKENS += " date( has( , ? : && || == < + ! in"


@given(st.lists(st.sampled_from(TOKENS.split()), min_size=1, max_size=7))
def test_any_expression_gives_an_answer_or_a_clear_error(tokens):
    try:
        found = outcome(only_if(" ".join(tokens)), [call("get", [1]), call("act", a=1, l=[1, "a"])])
    except offscript.OffscriptError as error:
        assert "line 3" in str(error)  # noqa: PT017
    else:
        assert all(one.description.startswith("act needs") for one in found.violations)


def test_the_item_that_broke_a_rule_reads_the_same_each_time_and_shows_the_field_in_question():
    item = {f"detail_{n}": "a long and idle remark" for n in range(9)} | {"weight": 31}
    rule, turns = only_if("args.bags.all(bag, bag.weight <= 23)"), [call("act", bags=[{"weight": 2}, item])]
    (words,) = {outcome(rule, turns).violations[0].description for _ in range(5)}
    assert 'it did not for {"weight": 31, "detail_0": ' in words
