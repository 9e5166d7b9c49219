"""The smaller screens and the reports, on a phone and on a laptop."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from offscript import Turn
from tests.support.browser import browser_page
from tests.support.layout import WIDTHS, layout_faults
from tests.support.local import LocalServer
from tests.support.offscript import invoke
from tests.support.traffic import json_lines, renamed, write_lines

LONG = "3f2b8c1e9d7a4b6c8e0f1a2b3c4d5e6f7a8b9c0d1e2f3a4b"
ARABIC = "OK، أريد حجز موعد مع الطبيب يوم الخميس."
RULES = "rules: [{name: verify-identity, step: {says: 'What is your date of birth?'}, required: true}]"
STRANGERS = [{"conversation_id": f"s{n}", "role": "supervisor", "text": "Noted."} for n in range(120)]


@pytest.fixture(scope="module")
def log(clinic, changed):
    first, *others = clinic.healthy
    greeting = replace(first, turns=(*first.turns, Turn("user", ARABIC)))
    metadata = {"channel": "voice", "trace_id": f"a/{LONG}"}
    conversations = [
        *renamed(changed[:40], f"{LONG}-faulty", agent_version="10.0", metadata=metadata),
        *renamed(others[:20], "good", agent_version="2.0"),
        *renamed([greeting], "arabic", agent_version="1.0"),
    ]
    return [c.as_json() | {"timestamp": 1_772_442_000 + 60 * n} for n, c in enumerate(conversations)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("screens")
    (made / "rules.yaml").write_text(RULES)
    return made


@pytest.fixture(scope="module")
def server(folder, reference_file, log):
    tokens = {"admin_token": "a", "read_token": "r", "ingest_token": "i"}
    settings = {"reference": [reference_file], "rules": [folder / "rules.yaml"], "window": 20, **tokens}
    with LocalServer(folder, trace_url="https://traces.example/t/{trace_id}", **settings) as started:
        broken = b"".join(b'{"text": "%s\n' % (b"x" * 40 * n) for n in range(1, 6))
        started.http.post("/v1/events", content=json_lines(log) + broken + json_lines(STRANGERS))
        started.wait_for_scores(len(log))
        started.wait_for_windows(3)
        mark = {"mark": "wrong", "note": "The patient was never identified, so the desk must call back."}
        started.http.put(f"/v1/feedback/conversations/{LONG}-faulty-1", json=mark).raise_for_status()
        yield started


@pytest.fixture(scope="module")
def reports(folder, reference_file, log, clinic):
    past = write_lines(folder / "past.jsonl", log + STRANGERS)
    backtest = ["backtest", past, "--reference", reference_file, "--rules", folder / "rules.yaml", "--html"]
    for done in (
        invoke(*backtest, folder / "fired.html", window=20),
        invoke(*backtest, folder / "short.html", window=40, sequential_alert=False),
        invoke(
            "evaluate",
            write_lines(folder / "correct.jsonl", clinic.reference[:24]),
            *("--splits", 1, "--window", 20, "--html", folder / "evaluation.html"),
            fire_after_windows=3,
        ),
    ):
        assert done.returncode == 0, done.stderr
    return {name: (folder / f"{name}.html").as_uri() for name in ("fired", "short", "evaluation")}


@pytest.fixture(scope="module", params=WIDTHS)
def page(request):
    with browser_page(http_credentials={"username": "", "password": "r"}) as opened:
        opened.set_viewport_size({"width": request.param, "height": 844})
        yield opened


@pytest.fixture
def visitor(page):
    """Without a token, and free to meet refusals, which show in the console as errors."""
    with page.context.browser.new_context(viewport=page.viewport_size) as context:
        yield context.new_page()


def test_every_screen_and_report_fits(server, reports, page):
    queries = [
        f"conversation={LONG}-faulty-0",
        f"view=similar&conversation={LONG}-faulty-0",
        "conversation=faulty",
        "incident=1",
        "view=compare&old=2.0&new=10.0",
        *(f"view={name}" for name in ("drift", "references", "rejects", "rules", "feedback")),
        *(f"view={name}" for name in ("incidents", "conversations", "editor")),
    ]
    faults = {}
    for address in [*(f"{server.url}/?{query}" for query in queries), *reports.values()]:
        page.goto(address)
        faults[address] = layout_faults(page)
    assert {address: own for address, own in faults.items() if own} == {}


def test_the_flow_s_steps_can_be_read(server, page):
    page.goto(f"{server.url}/?view=references")
    step = page.locator("#flow :is(.step, .outline li):visible", has_text="date of birth")
    assert step.bounding_box()["width"] > 200


def test_a_conversation_names_one_turn_its_own_time_and_its_trace(server, page):
    name = f"{LONG}-faulty-0"
    turn = server.conversation(name)["worst_turn"]
    page.goto(f"{server.url}/?conversation={name}")
    expect(page.locator(".heading .pill")).to_have_text(f"Flagged at turn {turn}")
    expect(page.locator(".turn:has(.off-track) > span")).to_have_text(f"{turn} Agent")
    expect(page.locator("#about")).to_contain_text("Logged 2026-03-02 09:00:00 UTC")
    expect(page.locator("#metadata")).to_contain_text("voice")
    trace = page.get_by_role("link", name="Open the trace")
    expect(trace).to_have_attribute("href", f"https://traces.example/t/a%2F{LONG}")

    page.get_by_role("link", name="Find similar").click()
    for row in page.locator("#similar tr:has(td)").all():
        other = server.conversation(row.locator("a").inner_text())
        expect(row.locator("td").last).to_have_text(str(other["worst_turn"]) if other["finding"] else "")


def test_a_conversation_that_is_not_flagged_has_no_highlight(server, page):
    name = next(f"good-{n}" for n in range(20) if not server.conversation(f"good-{n}")["finding"])
    page.goto(f"{server.url}/?conversation={name}")
    expect(page.locator(".turn")).to_have_count(len(server.conversation(name)["turns"]))
    expect(page.locator(".off-track")).to_have_count(0)
    expect(page.get_by_role("link", name="Open the trace")).to_have_count(0)


def test_text_takes_the_direction_of_most_of_its_letters(server, page):
    page.goto(f"{server.url}/?conversation=arabic-0")
    expect(page.get_by_text(ARABIC)).to_have_css("direction", "rtl")
    expect(page.get_by_text(ARABIC)).to_have_css("unicode-bidi", "isolate")
    expect(page.locator(".turn .text").first).to_have_css("direction", "ltr")


def test_the_keyboard_skips_the_menu_and_a_part_of_an_id_finds_it(server, page):
    page.goto(f"{server.url}/?view=references")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="v1")).to_be_focused()

    page.get_by_label("Conversation id").fill("FAULTY-39")
    page.keyboard.press("Enter")
    expect(page.locator(".rows .id")).to_have_text([f"{LONG}-faulty-39"])
    expect(page.get_by_label("Conversation id")).to_have_value("FAULTY-39")
    page.goto(f"{server.url}/?conversation=%25")
    expect(page.locator(".rows .id")).to_have_count(0)


def test_versions_are_in_their_natural_order(server, reports, page):
    page.goto(f"{server.url}/?view=compare")
    expect(page.get_by_label("Old").locator("option")).to_have_text(["1.0", "2.0", "10.0"])
    states = server.http.get("/v1/rules").json()["rules"]
    assert [state["agent_version"] for state in states] == ["1.0", "2.0", "10.0"]
    page.goto(reports["fired"])
    expect(page.locator("h2", has_text="Version")).to_contain_text(["Version 2.0", "Version 10.0"])


def test_a_few_broken_lines_show_beside_a_flood(server, page):
    page.goto(f"{server.url}/?view=rejects")
    expect(page.locator(".group .heading b")).to_have_text(["120 records", "5 records"])
    expect(page.locator(".group").first).to_contain_text("Fix: Say in mapping.roles")
    page.get_by_role("link", name="Show all 120").click()
    for count in (50, 50):
        expect(page.locator("#records article")).to_have_count(count)
        page.get_by_role("link", name="Older").click()
    expect(page.locator("#records article")).to_have_count(20)
    assert layout_faults(page) == []


def test_a_backtest_in_which_nothing_could_fire_says_so(reports, page):
    page.goto(reports["short"])
    expect(page.locator("#summary")).to_contain_text("Too short to tell")
    expect(page.locator(".notice.ok")).to_have_count(0)
    expect(page.locator(".warning")).to_contain_text(
        [
            "version 10.0 has 1, so there nothing could fire it",
            "181 records: 120 rejected",
        ]
    )
    expect(page.locator("#inputs b")).to_have_text(["181", "120", "61"])
    expect(page.locator("#alert-rule")).to_contain_text("fires after 2 drifted windows in a row.")


def test_the_evaluation_keeps_the_guard_apart_from_what_pages(reports, page):
    page.goto(reports["evaluation"])
    expect(page.locator("main > p")).to_contain_text("A fork is a faulty conversation")
    expect(page.locator("#paging")).to_contain_text("An alert needs 3 in a row.")
    expect(page.locator("#guard")).to_contain_text("A flag pages nobody")


def test_a_wrong_token_can_be_replaced_and_a_right_one_signed_out(server, visitor):
    # As a browser does once a password has been typed into its prompt.
    visitor.set_extra_http_headers({"Authorization": "Basic Omk="})
    visitor.goto(f"{server.url}/?view=rejects")
    for token, refusal in (("wrong", "the ingest token"), ("r", "That token is wrong")):
        expect(visitor.get_by_role("alert")).to_contain_text(refusal)
        assert layout_faults(visitor) == []
        visitor.get_by_label("Token").fill(token)
        visitor.keyboard.press("Enter")
    expect(visitor.locator("h1")).to_contain_text("Rejects")

    visitor.goto(f"{server.url}/?window=101.")
    expect(visitor.locator("#problem")).to_contain_text("its window cannot be '101.'")
    visitor.goto(f"{server.url}/windows/101")
    visitor.get_by_role("link", name="Go to the first screen").click()

    visitor.set_extra_http_headers({"Authorization": "Basic OnI="})
    visitor.get_by_role("button", name="Sign out").click()
    expect(visitor.locator("h1")).to_have_text("Sign in")
    assert visitor.reload().status == 401
