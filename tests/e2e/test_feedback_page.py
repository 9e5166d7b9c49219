"""Feedback in Chromium, and from the command line, against a running service."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.local import LocalServer
from tests.support.offscript import invoke
from tests.support.traffic import json_lines, renamed

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return tmp_path_factory.mktemp("feedback") / "offscript.db"


@pytest.fixture(scope="module")
def server(database, reference_file, changed):
    with LocalServer(
        database.parent, reference=[reference_file], window=20, admin_token="a", read_token="r"
    ) as started:
        started.send(renamed(changed[:40], "a/?b", agent_version="2 b"))
        started.wait_until_windows_hold(40)
        yield started


def test_the_buttons_mark_name_and_undo(server):
    with browser_page(http_credentials={"username": "anyone", "password": "a"}) as page:
        page.goto(server.url)
        expect(page.locator("#window code")).to_contain_text(
            "accept clinic_appointment --agent-version '2 b'"
        )
        page.get_by_role("link", name="Name the steps").click()
        page.wait_for_url(re.compile("view=feedback"))
        step = page.locator(".names tr", has_text="date of birth")
        step.get_by_label("Name").fill(MARKUP)
        step.get_by_role("button", name="Save").click()
        expect(step.get_by_role("button", name="Remove")).to_be_visible()

        page.goto(server.url)
        expect(page.locator("#flow .step.vanished")).to_contain_text(MARKUP)
        page.locator(".example").first.get_by_role("button", name="Wrong").click()
        expect(page.locator(".example").first).to_contain_text("Marked wrong")
        page.wait_for_load_state()
        change = page.locator(".changes tr", has_text=f'"{MARKUP}" is missing')
        change.get_by_label("Note").fill("The app asks for it now")
        change.get_by_role("button", name="Fine").click()
        expect(page.locator(".notice.ok")).to_contain_text("The app asks for it now")
        assert server.metric("drift_alerting") == 0

        page.get_by_role("link", name="Feedback").click()
        page.locator("#conversations td a").click()
        page.wait_for_url(re.compile("conversation="))
        page.get_by_role("button", name="Undo").click()
        expect(page.get_by_role("button", name="Wrong")).to_be_visible()

        # A page of its own, since the refusal that it is meant to meet shows in the console.
        reader = page.context.browser.new_page(http_credentials={"username": "anyone", "password": "r"})
        reader.goto(server.url)
        reader.locator(".notice.ok").get_by_role("button", name="Undo").click()
        expect(reader.get_by_role("alert")).to_contain_text("only with the admin token")
        for token in "b", "a":
            reader.get_by_label("Admin token").fill(token)
            reader.get_by_role("button", name="Try again").click()
            if token == "b":
                expect(reader.get_by_role("alert")).to_contain_text("not the admin token")
        expect(reader.locator("main .pill.alerting")).to_be_visible()
        reader.close()


def test_the_commands_mark_name_and_export(server, database):
    def feedback(*arguments):
        done = invoke("feedback", *arguments, database=f"sqlite:///{database}")
        assert done.returncode == 0, done.stderr
        return done.stdout

    feedback("name", "clinic_appointment", 2, "Verify identity")
    heading, leading, *_ = feedback("changes").splitlines()
    assert leading == '  1  "Verify identity" is missing'
    made = feedback("change", heading.split()[1].rstrip(":"), 1, "fine", "--note", "agreed")
    assert server.metric("drift_alerting") == 0
    assert json.loads(feedback("export").splitlines()[0])["note"] == "agreed"
    feedback(*made.split("offscript feedback")[1].split())
    assert server.metric("drift_alerting") == 1


def test_the_buttons_dismiss_rejects(server):
    notes = [{"conversation_id": f"n{n}", "role": "note", "text": "VIP"} for n in range(3)]
    server.http.post("/v1/events", content=json_lines(notes))
    with browser_page(http_credentials={"username": "anyone", "password": "a"}) as page:
        page.goto(f"{server.url}/?view=rejects")
        page.get_by_role("link", name="Show all 3").click()
        page.get_by_role("button", name="Dismiss", exact=True).first.click()
        expect(page.locator("#records article")).to_have_count(2)
        page.get_by_role("link", name="All causes").click()
        page.get_by_text("Dismiss them").click()
        page.get_by_role("button", name="Dismiss 2 records").click()
        expect(page.get_by_text("There are none.")).to_be_visible()
