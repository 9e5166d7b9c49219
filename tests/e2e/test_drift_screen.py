"""The drift screen in Chromium, on a phone and on a desktop."""

import shlex
import time
from itertools import combinations

import pytest
from playwright.sync_api import expect

import offscript
from offscript.notation import written
from offscript.references.building import to_bytes
from tests.support.browser import browser_page, come_back
from tests.support.local import LocalServer
from tests.support.offscript import invoke
from tests.support.processes import eventually
from tests.support.traffic import renamed, turn_events

CLINIC = "/v1/references/clinic_appointment"
DAY = 24 * 3600
SETTINGS = {"window": 20, "alert_hold_seconds": 0}


@pytest.fixture(params=[390, 1280])
def page(request):
    # Far from UTC, so that a time in the browser's own zone would show.
    with browser_page(timezone_id="Pacific/Auckland") as opened:
        opened.set_viewport_size({"width": request.param, "height": 800})
        yield opened


def assert_legible(page):
    expect(page.locator(".chart:not(:has(.xtick))")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    labels = page.locator(".chart text").evaluate_all(
        "all => all.map(text => ({words: text.textContent, ...text.getBoundingClientRect().toJSON()}))"
    )
    for a, b in combinations(labels, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(across, down) <= 1, (a["words"], b["words"])


def test_a_first_run_says_what_has_arrived_and_its_command_works(tmp_path, page, clinic):
    name = "Ann's <b>clinic</b>"
    with LocalServer(tmp_path, **SETTINGS) as server:
        page.goto(server.url)
        expect(page.locator("#open code").last).to_contain_text(f":{server.port}/v1/events")
        talks = renamed(clinic.healthy[:30], "c", workflow=name)
        unreadable = [{"odd": number} for number in range(40)]
        server.send(turn_events(talks, end=False, start=time.time() - 60) + unreadable)
        # No `come_back`: this is the test of the timer.
        expect(page.locator("#open")).to_contain_text("Open conversations: 30.")
        expect(page.locator("#open")).to_contain_text("15 minutes")
        expect(page.locator("#rejected a")).to_have_attribute("href", "?view=rejects")
        assert_legible(page)

        server.send(renamed(clinic.reference[:25], "whole", workflow=name))
        eventually(lambda: server.metric("conversations_unmatched_total") == 25, "the whole conversations")
        come_back(page)
        expect(page.locator("#unmatched h3")).to_have_text(f"{name} · 25")
        expect(page.locator("#unmatched .example a").first).to_have_text("whole-24")
        assert_legible(page)
        for command in page.locator("#unmatched pre").inner_text().split("&&"):
            done = invoke(*shlex.split(command)[1:], cwd=tmp_path)
            assert done.returncode == 0, done.stderr
        server.wait_for_windows(1)
        come_back(page)
        expect(page.locator("h1")).to_contain_text(name)
        expect(page.locator("#timeline .point")).to_have_count(2)
        page.goto("about:blank")


def test_an_open_tab_follows_an_alert_to_its_end_and_keeps_its_reader_s_place(
    tmp_path, page, reference_file, clinic, changed
):
    with LocalServer(tmp_path, reference=[reference_file], **SETTINGS) as server:
        server.send(renamed(clinic.healthy[:20], "other", agent_version="1"))
        server.send(renamed(changed[:40], "bad", agent_version="2"))
        server.wait_until_windows_hold(60)
        page.goto(server.url)
        expect(page.locator("#now .pill")).to_have_text("Alerting")

        older = page.get_by_role("link", name="Older")
        older.focus()
        page.evaluate("scrollTo(0, 150)")
        server.send(renamed(changed[40:60], "worse", agent_version="2"))
        latest = server.wait_until_windows_hold(80)[-1]
        come_back(page)
        expect(page.locator("#window h3")).to_have_text(f"Window {latest['id']}")
        expect(older).to_be_focused()
        assert page.evaluate("scrollY") == 150

        note = page.locator("#worst").get_by_label("Note").first
        note.fill("Call her back")
        server.http.post(f"{CLINIC}/accept", params={"agent_version": "2"}).raise_for_status()
        come_back(page)
        expect(page.locator("#ending")).to_contain_text("was accepted")
        expect(page.locator("#active")).to_contain_text("Reference v2 is active")
        expect(page.locator(".pill.alerting")).to_have_count(0)
        expect(note).to_have_value("Call her back")
        expect(note).to_be_focused()

        note.clear()
        come_back(page)
        expect(page.locator("#window")).to_have_count(0)
        server.http.post(f"{CLINIC}/rollback").raise_for_status()
        come_back(page)
        expect(page.locator("#active")).to_contain_text("Reference v1 is active")
        expect(page.locator("h1")).to_contain_text("version 2")
        expect(page.locator("#incident")).to_contain_text("Incident 1")

        # Forms that came with a refresh work as the first did.
        server.send(renamed(changed[:20], "again", agent_version="2"))
        server.wait_until_windows_hold(100)
        come_back(page)
        expect(page.locator("#worst")).to_contain_text("again-")
        page.locator("#worst").get_by_role("button", name="Wrong").first.click()
        expect(page.locator("#worst")).to_contain_text("Marked wrong")
        assert_legible(page)
        page.goto("about:blank")


@pytest.fixture(scope="module")
def began():
    return time.time() - 15 * DAY


@pytest.fixture(scope="module")
def unlike(changed):
    return to_bytes(offscript.build_reference(changed[:60], name="clinic_appointment"))


@pytest.fixture(scope="module")
def busy(tmp_path_factory, reference_file, unlike, clinic, changed, began):
    """Thirty-six versions: 7.0 alerts, 8.0 sent for five days and fell silent, and a candidate runs."""
    with LocalServer(tmp_path_factory.mktemp("busy"), reference=[reference_file], **SETTINGS) as server:
        server.http.post("/v1/references?use=shadow", content=unlike).raise_for_status()
        past = renamed((clinic.reference + clinic.healthy)[:120], "past", agent_version="8.0")
        server.send([c.as_json() | {"timestamp": began + n * DAY / 24} for n, c in enumerate(past)])
        server.send(renamed(changed[:40], "bad", agent_version="7.0"))
        for number in {*range(1, 37)} - {7, 8}:
            server.send(renamed(clinic.healthy[:1], number, agent_version=f"{number}.0"))
        server.wait_for_scores(194)
        server.wait_until_windows_hold(160)
        yield server


def test_the_alert_s_link_opens_on_its_content_among_36_versions(busy, page):
    page.goto(f"{busy.url}/?workflow=clinic_appointment&agent_version=7.0")
    expect(page.locator("#now .pill.alerting")).to_be_in_viewport()
    expect(page.locator("#timeline .point").first).to_be_in_viewport()
    order = [7, *range(1, 7), *range(9, 37), 8]
    expect(page.locator("#segments b + span")).to_have_text([f"version {number}.0" for number in order])
    assert_legible(page)
    if page.viewport_size["width"] < 1000:
        page.get_by_role("link", name="All 36 workflows and versions, 1 alerting").click()
    expect(page.locator("#segments a").first).to_be_in_viewport()


def test_a_silent_version_is_not_green_and_its_days_are_drawn_as_days(busy, page, began):
    page.goto(f"{busy.url}/?agent_version=8.0")
    expect(page.locator("#now .pill")).to_have_text("Silent")
    expect(page.locator("#silence")).to_contain_text("Last seen 10 days ago")
    expect(page.locator(".pill.ok")).to_have_count(0)
    expect(page.locator("#window")).to_contain_text(written(began + 119 * DAY / 24))
    axis = page.locator(".chart").evaluate("chart => chart.layout.xaxis.range")
    assert [end[:16] for end in axis] == [written(began + hours * DAY / 24) for hours in (9, 129)]
    assert_legible(page)


def test_a_candidate_that_would_alert_says_so(busy, page):
    page.goto(f"{busy.url}/?agent_version=8.0")
    expect(page.locator("#candidate .pill")).to_have_text("Would alert")
    # The candidate's alert cuts its first window in two.
    expect(page.locator("#candidate td")).to_have_text(
        ["Active, v1", "0 of 6", "No", "Candidate, v2", "7 of 7 · the latest", "Yes"]
    )
    page.get_by_role("link", name="the latest").click()
    expect(page.locator("#window .pill")).to_have_text(["Drift", "Candidate reference"])


def test_a_candidate_s_second_trial_is_judged_afresh(tmp_path, page, reference_file, unlike, clinic):
    with LocalServer(tmp_path, reference=[reference_file], **SETTINGS) as server:
        server.http.post("/v1/references", content=unlike).raise_for_status()
        for trial in (1, 2):
            server.http.post(f"{CLINIC}/versions/2/shadow").raise_for_status()
            server.send(renamed(clinic.healthy[:40], trial))
            server.wait_until_windows_hold(40 * trial)
            eventually(lambda: server.metric("shadow_drift_alerting"), "the candidate's verdict")
            page.goto(server.url)
            expect(page.locator("#candidate .pill")).to_have_text("Would alert")
            server.http.delete(f"{CLINIC}/shadow").raise_for_status()
        page.goto("about:blank")
