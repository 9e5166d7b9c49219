"""From an agent's logs through a drafted and edited rules file to a page that names the rule."""

import re

from playwright.sync_api import expect

from tests.support import airline
from tests.support.browser import browser_page
from tests.support.layout import WIDTHS, layout_faults
from tests.support.local import LocalServer
from tests.support.monitoring import Alertmanager, Prometheus, webhook
from tests.support.offscript import Server, invoke
from tests.support.processes import ROOT, eventually
from tests.support.traffic import json_lines, renamed, write_lines

NAME = "look <b>first</b>"


def test_a_suggested_rule_is_edited_and_then_pages_by_its_name(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", airline.conversations(0, 60))
    drafted = invoke("rules", "suggest", log).stdout
    (kept,) = re.findall(r"  - name: cancel_booking-after-get_booking\n(?:    .*\n)+", drafted)
    edited = kept.replace("cancel_booking-after-get_booking", NAME).replace(
        "cancel_booking", "[cancel_*, change_*]"
    )
    (tmp_path / "rules.yaml").write_text(f"rules:\n{edited}    tolerate: 0.05\n")
    live = airline.conversations(100, 40)

    with (
        webhook() as (url, sent),
        Server(tmp_path, rules=tmp_path / "rules.yaml") as server,
        Alertmanager(tmp_path, url) as alertmanager,
        Prometheus(tmp_path, [server], alertmanager) as prometheus,
    ):
        server.http.post("/v1/events", content=json_lines(renamed(live, "good", agent_version="2")))
        eventually(lambda: prometheus.query("count_over_time(offscript_rule_alerting[1m]) > 2"), "scrapes")
        assert prometheus.query("ALERTS") == []

        broken = [airline.unchecked(talk) for talk in live if airline.writes(talk)][:10]
        server.http.post("/v1/events", content=json_lines(renamed(broken, "bad", agent_version="2")))
        alert = eventually(lambda: sent, "the page")[0]
        assert (alert["labels"]["alertname"], alert["labels"]["rule"]) == ("RuleBroken", NAME)
        assert alert["annotations"]["description"] == (
            "cancel_* or change_* comes only after get_booking has succeeded with the same booking_id. "
            "Lately 20% of conversations break this, and 5% may."
        )
        with browser_page() as page:
            page.goto(alert["annotations"]["page_url"].replace("localhost", "127.0.0.1"))
            expect(page.locator("#faults")).to_contain_text(NAME)
            expect(page.locator(".rows li")).to_have_count(10)
            page.get_by_role("link", name="bad-3", exact=True).last.click()
            expect(page.locator("main")).to_contain_text(f"Turn 8 breaks the rule {NAME}")


def test_long_results_and_rules_on_values_fit_the_page(tmp_path):
    cases = ROOT / "tests/cases/values"
    results = {
        "get_reader": '{"email": "ann@college.edu"}',
        "get_shelf": "x" * 60_000,
        "lend": "a b " * 15_000,
    }
    calls = [{"role": "tool_call", "text": tool, "arguments": {}, "result": r} for tool, r in results.items()]
    long = {"conversation_id": "long", "turns": [*calls, {"role": "tool_call", "text": "book_room"}]}
    with LocalServer(tmp_path, rules=[cases / "rules.yml"]) as server, browser_page() as page:
        server.http.post("/v1/events", content=(cases / "conversations.jsonl").read_bytes())
        server.http.post("/v1/events", json=long)
        eventually(lambda: server.http.get("/v1/conversations/long").json()["not_judged"], "the check")
        for width in WIDTHS:
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(f"{server.url}/?view=rules")
            assert layout_faults(page) == []
            page.get_by_role("link", name="Not judged in 2 conversations").click()
            page.get_by_role("link", name="long", exact=True).click()
            expect(page.locator("main")).to_contain_text("The rule students-only is not judged")
            assert layout_faults(page) == []
            assert page.evaluate("document.documentElement.scrollHeight") < 2 * 800
