import asyncio
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from threading import Barrier

import pydantic
import pytest

import offscript
from offscript.integrations import Guard

RULES = """
rules:
  - {name: look-first, step: refund, after: get_order, same: order}
  - {name: once, step: refund, at_most: 1, attempts: 2, same: order}
  - {name: paid, step: refund, only_if: args.amount <= last.get_order.total, when: has(args.amount)}
  - {name: known, step: apply_voucher, sourced: code}
  - {name: agreed, step: cancel_order, confirmed: true}
  - {name: web-only, step: export, only_if: metadata.channel == "web"}
"""


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "rules.yaml").write_text(RULES)
    return path


class Shop:
    def __init__(self, rules, **options):
        self.refunded, self.reported = [], []
        self.guard = Guard(rules, on_violation=self.reported.append, **options)
        for name in ("get_order", "refund", "apply_voucher", "cancel_order", "export"):
            setattr(self, name, self.guard.tool(getattr(self, name)))

    def get_order(self, order, answer=None):
        if isinstance(answer, Exception):
            raise answer
        return answer or {"total": 20}

    def refund(self, order, **details):
        self.refunded.append(order)

    def apply_voucher(self, code):
        return "applied"

    def cancel_order(self, order):
        return "cancelled"

    def export(self):
        return "exported"


@pytest.fixture
def shop(rules):
    return Shop(rules)


def user(text):
    return {"role": "user", "content": text}


def calling(*calls):
    listed = [{"id": str(n), "name": name, "args": {"order": order}} for n, (name, order) in enumerate(calls)]
    return {"role": "assistant", "tool_calls": listed}


def result(number, text):
    return {"role": "tool", "tool_call_id": str(number), "content": text}


def test_a_blocked_call_gives_the_reason_and_counts_for_nothing(shop):
    with shop.guard.session(metadata={"conversation_id": "c7"}):
        for _ in range(3):
            assert 'refund came before get_order had succeeded for order "A1"' in shop.refund("A1")
        shop.get_order("A1")
        assert shop.refund(order="A1") is None
        assert "Rule once: refund had succeeded once already" in shop.refund("A1")
    assert shop.refunded == ["A1"]
    assert [(v.conversation_id, v.rule) for v in shop.reported] == [("c7", "look-first")] * 3 + [
        ("c7", "once")
    ]


def test_reporting_blocks_nothing_and_reports_each_violation_once(rules, caplog):
    shop = Shop(rules, report_only=True)
    with shop.guard.session():
        shop.refund("A1")
        shop.get_order("B2")
        shop.refund("B2")
    assert shop.refunded == ["A1", "B2"]
    assert [violation.rule for violation in shop.reported] == ["look-first"]
    assert "look-first" in caplog.text


def test_an_exception_and_an_error_in_the_result_are_failed_calls(shop):
    with shop.guard.session():
        with pytest.raises(KeyError):
            shop.get_order("A1", KeyError())
        shop.get_order("A1", {"error": "no such order"})
        assert "look-first" in shop.refund("A1")


class Model(pydantic.BaseModel):
    total: int


@dataclass
class Record:
    total: Decimal


@pytest.mark.parametrize(
    "order",
    [Model(total=20), Record(Decimal(20)), '{"total": 20}', {"total": 20, (1, 2): object(), "x": "\ud800"}],
)
def test_conditions_read_python_s_values(order, shop):
    with shop.guard.session():
        assert shop.get_order("A1", order) is order
        assert "Rule paid" in shop.refund("A1", amount=Decimal("20.5"))
        assert shop.refund("A1", amount=Decimal("19.5")) is None


def test_conditions_read_the_metadata(shop):
    for channel, is_allowed in (("web", True), ("phone", False)):
        with shop.guard.session(metadata={"channel": channel}):
            assert (shop.export() == "exported") == is_allowed


def test_sourced_and_confirmed_read_what_was_said(shop):
    with shop.guard.session([user("Cancel W17, and use the code SPRING5.")]) as session:
        assert "Rule known" in shop.apply_voucher("WINTER9")
        assert shop.apply_voucher("SPRING5") == "applied"
        assert "Rule agreed" in shop.cancel_order("W17")
    session.add({"role": "assistant", "content": "Shall I cancel order W17?"}, user("Yes, please."))
    with session:
        assert "Rule agreed" in shop.cancel_order("W18")
        assert shop.cancel_order("W17") == "cancelled"


def test_a_session_resumes_from_messages_that_hold_blocked_and_proposed_calls(shop):
    with shop.guard.session():
        reason = shop.refund("A1")
    messages = [user("Refund A1."), *[calling(("refund", "A1")), result(0, reason)] * 3]
    messages += [calling(("get_order", "A1")), result(0, "{}"), calling(("refund", "A1"))]
    with shop.guard.session(messages):
        assert shop.refund("A1") is None


def test_an_earlier_violation_blocks_nothing(shop):
    earlier = [calling(("refund", "A1")), result(0, "done"), calling(("get_order", "B2")), result(0, "{}")]
    with shop.guard.session(earlier):
        assert shop.refund("B2") is None


def test_a_message_that_cannot_be_read_is_left_out_with_a_warning(shop, caplog):
    with shop.guard.session([user("x" * 200_001), user("Use SPRING5.")]):
        assert shop.apply_voucher("SPRING5") == "applied"
    assert "leaves out a message" in caplog.text


def test_a_call_outside_a_session_is_refused(shop):
    with shop.guard.session():
        shop.get_order("A1")
    with pytest.raises(offscript.OffscriptError, match=r"guard\.session"):
        shop.refund("A1")


def test_tasks_share_only_their_own_session_and_wait_for_results(rules):
    guard = Guard(rules)

    @guard.tool
    async def get_order(order: str):
        await asyncio.sleep(0)

    @guard.tool
    async def refund(order: str):
        await asyncio.sleep(0)
        return "done"

    async def converse(own, other):
        with guard.session():
            _, early = await asyncio.gather(get_order(own), refund(own))
            return [early, *await asyncio.gather(refund(other), refund(own), refund(own))]

    async def both():
        return await asyncio.gather(converse("A1", "B2"), converse("B2", "A1"))

    for early, foreign, first, second in asyncio.run(both()):
        assert "look-first" in early
        assert "look-first" in foreign
        assert first == "done"
        assert "Rule once" in second
    assert inspect.iscoroutinefunction(refund)
    assert str(inspect.signature(refund)) == "(order: str)"


def test_of_parallel_threads_only_one_passes_a_limit(shop):
    session, barrier = shop.guard.session([calling(("get_order", "A1")), result(0, "{}")]), Barrier(8)

    def refund(_):
        with session:
            barrier.wait()
            return shop.refund("A1")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(refund, range(8))).count(None) == 1
    assert shop.refunded == ["A1"]


def test_a_blocked_call_does_not_count_against_the_rest_of_its_batch(tmp_path):
    (path := tmp_path / "rules.yaml").write_text(
        "rules: [{name: r, step: refund, at_most: 1, sourced: order}]"
    )
    batch = calling(("refund", "Z9"), ("refund", "A1"), ("refund", "B2"))
    reasons = [Guard(path).refusal([user("A1 or B2"), batch], call, {}) for call in batch["tool_calls"]]
    assert [reason is None for reason in reasons] == [False, True, False]


def test_rules_on_tools_load_neither_scipy_nor_onnx_runtime(rules):
    program = f"""
import sys, offscript
from offscript.integrations import Guard
guard = Guard(offscript.load_rules({str(rules)!r}))
def refund(order, amount): ...
with guard.session([{user("Refund A1.")}]):
    assert "Rule paid" in guard.tool(refund)("A1", 5)
print(sorted({{"scipy", "onnxruntime", "onnx", "sqlalchemy"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
