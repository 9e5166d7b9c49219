"""The page and the backtest's report, in Chromium."""

import json
import random
from dataclasses import replace
from itertools import combinations

import pytest
from playwright.sync_api import expect

import offscript
from offscript import Conversation, Turn
from tests.support.browser import browser_page
from tests.support.layout import layout_faults
from tests.support.local import LocalServer
from tests.support.offscript import invoke
from tests.support.traffic import renamed, write_lines

MARKUP = "<img src=x onerror=alert(1)></script>"


def long_procedure(number, *, skipping=None):
    """Thirty steps, with optional ones, a branch and a loop."""
    rng = random.Random(number)
    branch = range(10, 15) if rng.random() < 0.5 else range(15, 20)
    steps = [*range(10), *branch, *([4, 5] if rng.random() < 0.3 else []), *range(20, 30)]
    calls = [
        f"check_stage_{step}" for step in steps if step != skipping and (step % 4 != 3 or rng.random() < 0.6)
    ]
    return Conversation(
        str(number),
        (Turn("user", "Please renew my permit."), *(Turn("tool_call", call) for call in calls)),
        "permit",
    )


@pytest.fixture(scope="module")
def hostile(changed):
    return [
        replace(
            c,
            turns=tuple(Turn(t.role, f"{t.text} {MARKUP}" if t.role == "user" else t.text) for t in c.turns),
        )
        for c in changed[:60]
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory, reference_file, clinic, hostile):
    folder = tmp_path_factory.mktemp("page")
    permit = offscript.build_reference(map(long_procedure, range(60)), name="permit")
    offscript.save_reference(permit, folder / "permit")
    settings = {
        "reference": [reference_file, folder / "permit"],
        "window": 30,
        "admin_token": "a",
        "read_token": "r",
    }
    with LocalServer(folder, **settings) as started:
        traffic = renamed(clinic.healthy[:30] + hostile, MARKUP, agent_version=MARKUP)
        traffic += [long_procedure(number, skipping=21) for number in range(100, 130)]
        started.send([*traffic, {"role": MARKUP, "text": MARKUP}])
        started.wait_until_windows_hold(120)
        yield started


@pytest.fixture
def page():
    with browser_page(http_credentials={"username": "anyone", "password": "r"}) as opened:
        yield opened


def test_from_the_alert_to_the_step_the_conversation_and_its_neighbours(server, page):
    page.goto(server.url)
    expect(page.locator("h1")).to_have_text(f"clinic_appointment version {MARKUP}")
    expect(page.locator("main .pill.alerting")).to_be_visible()
    expect(page.locator(".changes td").first).to_contain_text("date of birth")
    expect(page.locator("#flow .step.vanished")).to_contain_text("date of birth")
    expect(page.locator("#flow .road.appeared")).not_to_have_count(0)
    expect(page.locator("#worst .example").first).to_contain_text(MARKUP)
    expect(page.locator("#worst .expected", has_text="date of birth")).to_have_count(5)

    page.locator("#timeline .point").first.click(force=True)
    expect(page.locator("#window .pill")).to_have_text("No drift")
    expect(page.locator("#flow .marked")).to_have_count(0)
    page.get_by_role("link", name="Latest drift").click()
    page.locator("#worst h3 a").first.click()
    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.locator(".off-track")).to_have_count(1)
    page.get_by_role("link", name="Find similar").click()
    expect(page.locator("#similar tr")).to_have_count(11)
    expect(page.locator("#aligned td.ok", has_text="birth")).to_have_count(1)

    page.get_by_role("link", name="Rejects").click()
    expect(page.locator("main .excerpt")).to_contain_text(MARKUP)
    page.get_by_role("link", name="References").click()
    expect(page.locator("main .pill.active")).to_have_count(2)
    page.get_by_label("Conversation id").fill("nobody")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_have_text("No conversation has this id.")


def test_thirty_steps_stay_legible(server, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(f"{server.url}/?workflow=permit")
    expect(page.locator("#flow .step.tool")).to_have_count(30)
    expect(page.locator("#flow .step.vanished")).to_contain_text("check_stage_21")
    boxes = [step.bounding_box() for step in page.locator("#flow .step.tool").all()]
    assert min(box["width"] for box in boxes) > 200
    for a, b in combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) >= a["width"] or abs(a["y"] - b["y"]) >= a["height"]
    assert page.locator("#flow .road").count() < 2 * 30
    assert layout_faults(page) == []
    page.set_viewport_size({"width": 390, "height": 844})
    page.reload()
    expect(page.locator("#flow .outline li:visible")).to_have_count(30)
    expect(page.locator("#flow .outline li.vanished")).to_contain_text("check_stage_21")
    assert layout_faults(page) == []


def test_a_backtest_gives_the_service_s_windows_as_a_table_and_a_report(
    server, page, reference_file, clinic, hostile, tmp_path
):
    past = renamed(
        clinic.healthy[:30] + hostile + clinic.healthy + clinic.healthy[:7], MARKUP, agent_version=MARKUP
    )
    timed = [{**c.as_json(), "timestamp": 1_772_442_000 + 60 * minute} for minute, c in enumerate(past)]
    backtest = [
        "backtest",
        write_lines(tmp_path / "past.jsonl", timed[::-1]),
        "--reference",
        reference_file,
        "--window",
        30,
    ]
    table = invoke(*backtest, "--html", tmp_path / "report.html").stdout.splitlines()
    (fires,) = (line for line in table if "FIRES" in line)
    assert all(part in fires for part in ("2026-03-02 09:39", "date of birth"))
    assert (
        table[-1]
        == "The alert would have fired 1 time in 6 windows of 157 conversations. The last 7 fill no window."
    )

    replayed = json.loads(invoke(*backtest, "--json").stdout)
    live = [window for window in server.windows() if window["workflow"] == "clinic_appointment"]
    for past_window, window in zip(replayed["windows"][:4], live, strict=True):
        for name in ("flowkl", "threshold", "step_shift"):
            assert past_window[name] == pytest.approx(window[name], abs=1e-5)
        assert past_window["alerting"] == window["alerting"]
        assert [change | {"mark": None} for change in past_window["changes"]] == window["changes"]
    assert [(alert["fired_window"], alert["resolved_window"]) for alert in replayed["alerts"]] == [(2, 6)]

    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".chart .point")).to_have_count(2 * 6)
    expect(page.locator("h2", has_text="Version")).to_contain_text(MARKUP)
    expect(page.locator(".changes")).to_contain_text("date of birth")
