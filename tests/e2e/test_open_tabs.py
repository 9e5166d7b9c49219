"""What is typed into the page is kept, and what an open tab shows is true, on a phone and at a desk."""

import pytest
from playwright.sync_api import expect

from offscript.operations import stored_comparison
from tests.support.browser import browser_page, come_back
from tests.support.local import LocalServer
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed

WORKFLOW, MARKUP = "clinic_appointment", "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(tmp_path_factory, reference_file, clinic, changed):
    settings = {"reference": [reference_file], "window": 20, "alert_hold_seconds": 0, "admin_token": "a"}
    with LocalServer(tmp_path_factory.mktemp("tabs"), **settings) as started:
        talks = renamed(clinic.healthy[:5], "old", agent_version="1")
        talks += renamed(changed[:40], "new", agent_version="2")
        started.send(talks)
        started.wait_until_windows_hold(40)
        yield started


@pytest.fixture(params=[390, 1280])
def page(request, server):
    with browser_page(refusals=(401, 404, 409, 503)) as opened:
        opened.set_viewport_size({"width": request.param, "height": 800})
        opened.request.post(f"{server.url}/sign-in", form={"token": "a"})
        yield opened
        assert opened.evaluate("document.documentElement.scrollWidth") <= request.param
    given = listed(server)
    for kind, key in ("changes", "id"), ("names", "id"), ("conversations", "conversation_id"):
        for row in given[kind]:
            server.http.delete(f"/v1/feedback/{kind}/{row[key]}").raise_for_status()


def listed(server):
    return server.http.get("/v1/feedback").json()


def mark_change(server, mark, note=""):
    marking = {"window": server.windows()[-1]["id"], "rank": 1, "mark": mark, "note": note}
    server.http.post("/v1/feedback/changes", json=marking).raise_for_status()


def test_an_open_incident_resolves_and_keeps_a_half_typed_filter(server, page):
    number = server.http.get("/v1/incidents").json()["incidents"][0]["id"]
    page.goto(f"{server.url}/?incident={number}")
    expect(page.locator("main .pill").first).to_have_text("Alerting")
    condition = page.get_by_label("A condition on metadata")
    condition.fill("channel=vo")
    mark_change(server, "fine")
    come_back(page)
    expect(page.locator("main .pill").first).to_have_text("Marked fine")
    page.keyboard.type("ice")
    expect(condition).to_have_value("channel=voice")


def test_a_tab_that_cannot_follow_says_why(server, page):
    page.goto(f"{server.url}/?view=incidents")
    page.request.post(f"{server.url}/sign-out")
    come_back(page)
    expect(page.locator("#stale")).to_contain_text("You are signed out")
    page.get_by_role("link", name="Sign in").click()
    page.get_by_label("Token").fill("a")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Incidents")

    name = f"old-{page.viewport_size['width'] % 3}"
    page.goto(f"{server.url}/?conversation={name}")
    page.route("**/?conversation=*", lambda route: route.fulfill(status=503, body="A proxy's page"), times=1)
    come_back(page)
    expect(page.locator("#stale")).to_contain_text("The service does not answer")
    come_back(page)
    expect(page.locator("#stale")).to_be_hidden()
    server.http.delete(f"/v1/conversations/{name}").raise_for_status()
    come_back(page)
    expect(page.locator("#stale")).to_contain_text("No conversation has this id.")


def test_saving_one_name_keeps_the_others_and_a_rival_s_name_is_shown(server, page):
    page.goto(f"{server.url}/?view=feedback")
    rows, names = page.locator(".names tr:has(input)"), ["One", "Two", "Three"]
    for number, name in enumerate(names):
        rows.nth(number).get_by_label("Name").fill(name)
    rows.first.get_by_role("button", name="Save").dblclick()
    expect(rows.first.get_by_role("button", name="Remove")).to_be_visible()
    assert [rows.nth(number).get_by_label("Name").input_value() for number in range(3)] == names

    server.http.post("/v1/feedback/names", json={"workflow": WORKFLOW, "step": 2, "name": MARKUP})
    rows.nth(1).get_by_label("Name").press("Enter")
    expect(rows.nth(1)).to_contain_text("Saved")
    rows.nth(2).get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Replace it").click()
    expect(page.get_by_role("button", name="Remove")).to_have_count(3)
    assert [row["name"] for row in sorted(listed(server)["names"], key=lambda row: row["step"])] == names


def test_the_second_to_mark_is_told_and_nobody_s_note_is_lost(server, page):
    page.goto(f"{server.url}/?agent_version=2")
    change, examples = page.locator(".changes tr:has(td)").first, page.locator(".example")
    change.get_by_label("Note").fill("Mine")
    examples.nth(1).get_by_label("Note").fill("For later")
    examples.first.get_by_role("button", name="Wrong").click()
    expect(examples.first).to_contain_text("Marked wrong")

    mark_change(server, "wrong", "Theirs")
    come_back(page)
    change.get_by_role("button", name="Fine").click()
    expect(page.get_by_role("alert")).to_contain_text("marked it wrong, with the note “Theirs”")
    page.get_by_role("button", name="Close").click()
    assert [(row["mark"], row["note"]) for row in listed(server)["changes"]] == [("wrong", "Theirs")]
    expect(change.get_by_label("Note")).to_have_value("Mine")
    expect(examples.nth(1).get_by_label("Note")).to_have_value("For later")

    name = examples.first.locator("h3").inner_text()
    server.http.put(f"/v1/feedback/conversations/{name}", json={"mark": "fine", "note": "Newer"})
    examples.first.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("alert")).to_contain_text("Newer")
    assert [row["note"] for row in listed(server)["conversations"]] == ["Newer"]


def test_compare_is_busy_after_one_click_and_a_second_click_sends_nothing(server, page):
    page.goto(f"{server.url}/?view=compare")
    # Both clicks come before the answer, however quick the service is.
    sent, label = page.get_by_role("button", name="Compare").evaluate(
        """button => {
          let sent = 0;
          addEventListener("submit", event => sent += !event.defaultPrevented);
          button.click();
          button.click();
          return [sent, button.innerText];
        }"""
    )
    assert (sent, label) == (1, "Comparing…")
    expect(page.locator("#summary")).to_contain_text("New: 2, 40")
    page.go_back()
    expect(page.get_by_role("button", name="Compare", exact=True)).to_be_enabled()


@on_sqlite
def test_compare_waits_for_a_running_comparison_and_not_for_a_wrong_choice(rig, clinic):
    """In this process, where the test can stand for the running comparison."""

    def answer(route):
        got = rig.http.get(route.request.url)
        route.fulfill(status=got.status_code, headers=dict(got.headers), body=got.content)

    rig.run([talk for name in "12" for talk in renamed(clinic.healthy[:2], name, agent_version=name)])
    with browser_page() as page:
        page.route("**/*", answer)
        with stored_comparison._comparing:
            assert "Waiting" not in rig.http.get("/?view=compare&old=1&new=1").text
            page.goto("http://127.0.0.1:8000/?view=compare&old=1&new=2")
            expect(page.get_by_role("status")).to_contain_text("Waiting")
        expect(page.locator("#summary")).to_contain_text("Too little data")
