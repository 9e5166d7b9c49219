"""What `rules suggest` puts in force, what it only mentions, and what it leaves out."""

import json
import re

import pytest

from offscript import Conversation, Turn
from offscript.rules.parsing import rules_in
from offscript.rules.suggesting import suggest
from tests.support import airline


def call(tool, result, **arguments):
    return Turn("tool_call", tool, arguments, json.dumps(result))


def run(*calls):
    return Conversation("run", (Turn("user", "I have a request."), *calls))


def order(number, status, *, cancels, look_up="get_order", key="status"):
    order_id = f"A{number}"
    return run(
        call(look_up, {"order_id": order_id, key: status}, order_id=order_id),
        call("calculate", number + 1, expression=f"{number} + 1"),
        call("think", "", thought="What does the policy say?"),
        *[call("cancel_order", True, order_id=order_id)] * cancels,
    )


def orders(**names):
    pending = [order(n, "pending", cancels=1, **names) for n in range(30)]
    return pending + [order(n, "delivered", cancels=0, **names) for n in range(30, 50)]


@pytest.fixture
def draft(encoder):
    def drafted(log, *, with_doubtful=False):
        text = suggest(log, [], encoder)
        if with_doubtful:
            text = re.sub(r"(?m)^  # (?=[- ])", "  ", text).replace("rules: []", "rules:")
        return rules_in(text, "draft", lambda: encoder)

    return drafted


def words(rules):
    return {declared.rule.in_words() for declared in rules.declared}


def test_a_change_gets_rules_on_values_and_the_tools_that_aid_it_get_none(draft):
    assert words(draft(orders())) == {
        'cancel_order is called only if last.get_order.status == "pending" with the same order_id',
        "cancel_order is called at most once with the same order_id",
        "cancel_order takes its order_id from a result or the user",
    }


@pytest.mark.parametrize(
    ("look_up", "key"), [("get_order", "status"), ("shop.get-order", "order state"), ('get "é"', "in")]
)
def test_a_suggested_condition_catches_acting_against_the_result(draft, look_up, key):
    log = [order(n, n < 30, cancels=n < 30, look_up=look_up, key=key) for n in range(50)]
    rules = draft(log)
    assert rules.check(log) == []
    (violation,) = rules.check([order(99, False, cancels=1, look_up=look_up, key=key)])
    assert "-if-" in violation.rule


def test_a_status_that_nearly_every_record_has_is_no_condition(draft):
    log = orders()[20:31]
    assert "cancel_order comes only after get_order has succeeded with the same order_id" in words(draft(log))


def test_a_check_whose_good_answer_is_no_becomes_a_condition(draft):
    log = [run(call("is_blocked", False, user=n), call("send_gift", True, user=n)) for n in range(6)]
    assert words(draft(log)) == {"send_gift is called only if last.is_blocked == false with the same user"}


def test_rare_changes_share_a_rule_and_a_check_that_refuses_guards_answers_too(draft):
    goals = [call("close_account", True, user=1), call("pay_bill", True, user=1), call("get_debt", 7, user=1)]
    log = [run(call("verify", True, user=1), goal) for goal in goals]
    demand = "comes only after verify has succeeded with the same user"
    assert words(draft(log)) == {f"close_account or pay_bill {demand}"}
    assert words(draft([*log, run(call("verify", False, user=2))])) == {
        f"close_account or get_debt or pay_bill {demand}"
    }
    assert words(draft(log[:1])) == set()


def test_changes_that_always_come_in_one_order_may_not_come_in_the_other(draft):
    log = [run(call("edit_cart", True, id=n), call("submit_cart", True, id=n)) for n in range(25)]
    assert "edit_cart never comes after submit_cart with the same id" in words(draft(log))
    assert "edit_cart never comes after submit_cart with the same id" not in words(draft(log[:24]))


def test_doubtful_rules_are_comments_that_load_once_uncommented(draft):
    log = [run(call("send_gift", True, user=n)) for n in range(30)]
    assert words(draft(log)) == set()
    assert words(draft(log, with_doubtful=True)) == {
        "send_gift is always called",
        "send_gift is called at most once",
        "send_gift is tried at most 3 times with the same arguments",
    }


def test_an_unedited_draft_is_quiet_on_other_good_runs_and_names_bad_ones(draft):
    rules, unseen = draft(airline.with_new_bookings(0, 60)), airline.with_new_bookings(100, 60)
    assert rules.check(unseen) == []
    writing = next(filter(airline.writes, unseen))
    assert rules.check([airline.unchecked(writing)])
    assert rules.check([airline.refused(writing)])
