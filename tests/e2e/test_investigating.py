"""From a complaint or an alert to everyone who shares it, on a phone and at a desk.

Every test reaches the page through a proxy with a path prefix, signed in with the read token.
"""

import csv
import json
from dataclasses import replace
from urllib.parse import urlencode

import openpyxl
import pytest
from playwright.sync_api import expect

from offscript import Conversation, Turn
from tests.support.browser import browser_page
from tests.support.layout import WIDTHS, layout_faults
from tests.support.local import LocalServer
from tests.support.offscript import invoke
from tests.support.processes import eventually
from tests.support.proxy import PREFIX, proxy
from tests.support.traffic import renamed, write_lines

MARKUP = "<img src=x onerror=alert(1)>&a=b"
LONG_ID = "00012345678901234567"
RULES = """workflow: {workflow}
rules:
  - name: at-most-paid
    step: refund
    same: order_id
    only_if: args.amount <= last.get_order.total
"""
# 2026-03-02 09:00 UTC
MORNING = 1_772_442_000
NEXT_DAY = MORNING + 86_400
REFUND_TURN = 43


def refund(name, amount, workflow="shop", version="1", **metadata):
    """The order's total is 40. Its look-up and its refund lie several screens apart."""
    talk = [Turn(role, f"Line {n}") for n in range(20) for role in ("agent", "user")]
    turns = [
        Turn("user", f"Please refund {amount} euros of order A1."),
        Turn("tool_call", "get_order", {"order_id": "A1"}, '{"total": 40}'),
        Turn("tool_call", "get_order", {"order_id": "B2"}, '{"total": 900}'),
        *talk,
        Turn("tool_call", "refund", {"order_id": "A1", "amount": amount}, "done"),
        *talk[:20],
    ]
    return replace(Conversation(name, tuple(turns), workflow), agent_version=version, metadata=metadata)


def stamped(conversations, start):
    """A minute apart."""
    return [one.as_json() | {"timestamp": start + 60 * n} for n, one in enumerate(conversations)]


def send(server, records):
    """Returns once all are scored, or checked by rules alone."""
    server.send(records)
    eventually(lambda: not server.http.get("/v1/conversations?status=open").json()["count"], "the checks")


@pytest.fixture(scope="module")
def server(tmp_path_factory, reference, reference_file, clinic, changed):
    """Incident 1 is a rule's and 2 a drift's, and both alert. Incident 3 has recovered."""
    settings = {"window": 40, "alert_hold_seconds": 0, "admin_token": "a", "read_token": "r"}
    settings |= {"reference": [reference_file], "trace_url": "https://traces.example/{trace_id}"}
    with LocalServer(tmp_path_factory.mktemp("investigating"), **settings) as started:
        started.http.post("/v1/rules", content=RULES.format(workflow="shop")).raise_for_status()
        shop = [refund(f"fair-{n}", 40, channel="chat") for n in range(30)]
        shop += [refund(f"over-{n}", 75, version="2", channel=("voice", "chat")[n % 2]) for n in range(30)]
        shop += [refund(name, 75, version="2", channel="voice") for name in ("Émile", LONG_ID)]
        send(started, stamped(shop, MORNING))

        lost = renamed(changed[:60], "lost", metadata={"channel": MARKUP, "phone": "+44 20 7946 0958"})
        kept = renamed(clinic.healthy, "kept", metadata={"channel": "chat"})
        send(started, [replace(c, agent_version="1") for pair in zip(lost, kept, strict=True) for c in pair])
        started.wait_until_windows_hold(120)
        send(started, renamed([*changed[:40], *clinic.healthy, *clinic.healthy], "past", agent_version="2"))
        started.wait_until_windows_hold(280)

        # Affected customers come back, and all goes well.
        well = next(one for one in clinic.healthy if not reference.score([one])[0].findings)
        again = [replace(well, conversation_id="lost-59", agent_version="next")]
        send(started, again + stamped([refund(f"over-{n}", 40, version="3") for n in range(30)], NEXT_DAY))
        yield started


@pytest.fixture(scope="module")
def root(server):
    with proxy(server.port) as (address, strays):
        yield address
    assert strays == []


@pytest.fixture(params=WIDTHS)
def page(request, root):
    with browser_page(refusals=(400, 401, 403, 404, 409)) as opened:
        opened.set_viewport_size({"width": request.param, "height": 800})
        opened.request.post(f"{root}/sign-in", form={"token": "r"})
        yield opened
        assert layout_faults(opened) == []


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def ids(page):
    return page.locator(".rows .id")


def filter_by(page, **chosen):
    if page.locator("#filters:not([open])").count():
        page.locator("#filters summary").click()
    for name, value in chosen.items():
        control = page.locator(f".filters [name={name}]").last
        is_menu = control.evaluate("control => control.tagName") == "SELECT"
        (control.select_option if is_menu else control.fill)(value)
    with page.expect_navigation():
        page.get_by_role("button", name="Filter", exact=True).click()


def downloaded(page, form):
    with page.expect_download() as download:
        link(page, form).click()
    return download.value.path()


def give_admin_token(page):
    page.get_by_label("Admin token").fill("a")
    page.get_by_role("button", name="Try again").click()


def test_a_customer_s_id_leads_to_the_affected_visit_and_to_all_who_share_its_fault(root, page):
    page.goto(f"{root}/?view=incidents")
    page.get_by_label("Conversation id").fill("lost-59")
    page.keyboard.press("Enter")
    expect(page.locator("#about")).to_contain_text("version next")
    link(page.locator("#visits"), "Incident 2").click()
    link(page, "lost-59").click()
    expect(page.locator(".off-track")).to_be_in_viewport()
    expect(page.locator(".heading")).to_contain_text("Earlier visit")
    expect(page.locator(".listed")).to_contain_text("Incident 2 lists it")
    others = page.locator(".listed").get_by_role("link", name="others")
    count = int(others.inner_text().split()[0])
    others.click()
    expect(page.locator("#count")).to_have_text(f"{count + 1} conversations")
    expect(ids(page).first).to_be_in_viewport()


def test_an_incident_says_for_whom_and_exports_what_its_pages_list(root, page):
    page.goto(f"{root}/?incident=2")
    expect(page.locator("#faults")).to_contain_text("date of birth")
    expect(page.locator("#faults")).to_be_in_viewport()
    # All of the affected have a phone number, and it is masked.
    expect(page.locator("#whom a")).to_have_count(1)
    expect(page.locator(".chips")).not_to_contain_text("phone")
    page.get_by_role("link", name=f"100% of affected are channel={MARKUP}").click()
    expect(page.get_by_label("A condition on metadata").first).to_have_value(f"channel={MARKUP}")
    listed = ids(page).all_inner_texts()
    link(page, "Older").click()
    expect(link(page, "Newest")).to_be_visible()
    listed += ids(page).all_inner_texts()
    assert len(set(listed)) == len(listed) > 50
    with downloaded(page, "CSV").open(encoding="utf-8-sig", newline="") as file:
        assert [row["conversation_id"] for row in csv.DictReader(file)] == listed
    filter_by(page, where="channel=chat")
    expect(page.locator("#list")).to_contain_text("None is in this selection.")


def test_an_incident_s_filter_takes_a_bare_value_and_survives_a_mistake(root, page):
    page.goto(f"{root}/?incident=1")
    filter_by(page, where="vioce")
    expect(page.locator("h1")).to_contain_text("Incident 1")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.get_by_role("alert")).not_to_contain_text("shell")
    expect(page.locator(".chips a")).to_have_text(["channel=voice", "channel=chat"])
    link(page, "channel=chat").click()
    expect(page.locator("#count")).to_have_text("15 conversations")
    link(page, "Show all").click()
    expect(page.locator("#count")).to_have_text("32 conversations")
    filter_by(page, where="Voice")
    expect(page.locator("#count")).to_have_text("17 conversations")
    with downloaded(page, "XLSX").open("rb") as file:
        cells = openpyxl.load_workbook(file).active["B"][1:]
    assert [cell.value for cell in cells] == ids(page).all_inner_texts()
    assert (cells[0].value, cells[0].data_type) == (LONG_ID, "s")


def test_alerting_incidents_come_first_with_their_times_and_can_be_filtered(root, page):
    page.goto(f"{root}/?view=incidents")
    filter_by(page, workflow="clinic_appointment")
    expect(page.locator(".incidents a b")).to_have_text(["Incident 2", "Incident 3"])
    expect(page.locator(".incidents .pill")).to_have_text(["Alerting", "Recovered"])
    expect(page.locator("#ended .time")).to_contain_text(["UTC", "UTC", "after"])
    filter_by(page, workflow="shop", rule="at-most-paid")
    expect(page.locator(".incidents a b")).to_have_text(["Incident 1"])
    expect(page.locator("[data-label=Began]")).to_have_text("2026-03-02 09:30:00 UTC")


def test_a_rule_s_links_land_on_the_call_beside_the_result_that_it_should_have_heeded(server, root, page):
    # The alert's link, and the dashboard's.
    page.goto(f"{root}/?incident=1")
    expect(link(page.locator("#faults"), LONG_ID)).to_be_in_viewport()
    page.goto(f"{root}/?view=rules&rule=at-most-paid&workflow=shop&agent_version=2")
    expect(ids(page).first).to_be_in_viewport()

    link(page, "over-29").click()
    call = page.locator(f"#turn-{REFUND_TURN}")
    expect(call).to_be_in_viewport(ratio=1)
    expect(call).to_have_css("outline-style", "solid")
    expect(call.locator("> .details")).to_contain_text('"amount": 75')
    expect(call.locator(".verdict")).to_contain_text("get_order's total (40), and it was 75")
    expect(call.locator(".evidence dd")).to_have_text(['{"order_id": "A1"}', '{"total": 40}'])
    link(call, "turn 1").click()
    expect(page.locator("#turn-1")).to_be_in_viewport()

    # An event's link names the visit, and no turn.
    (newest,) = server.http.get("/v1/violations?workflow=shop&limit=1").json()["violations"]
    page.goto(f"{root}/?{urlencode({'conversation': newest['conversation_id'], 'visit': newest['visit']})}")
    expect(call).to_be_in_viewport(ratio=1)


def test_conversations_are_filtered_counted_and_exported(root, page):
    page.goto(f"{root}/?view=rules")
    link(page, "Conversations").click()
    page.wait_for_url("**view=conversations")
    for chosen, count in (
        ({"workflow": "shop"}, 92),
        ({"agent_version": "2"}, 32),
        ({"since": "2026-03-02 09:40", "until": "2026-03-02 09:50"}, 10),
        ({"where": "channel=voice", "rule": "at-most-paid"}, 5),
    ):
        filter_by(page, **chosen)
        expect(page.locator("#count")).to_have_text(f"{count} conversations")
    expected = [f"over-{n}" for n in (18, 16, 14, 12, 10)]
    expect(ids(page)).to_have_text(expected)
    lines = downloaded(page, "JSON Lines").read_text().splitlines()
    assert [json.loads(line)["conversation_id"] for line in lines] == expected

    filter_by(page, since="yesterday-ish")
    expect(page.get_by_role("alert")).to_contain_text("Cannot read the time")
    expect(page.get_by_label("Until")).to_have_value("2026-03-02 09:50")

    page.goto(f"{root}/?view=conversations")
    filter_by(page, finding="missing", id_contains="lost-5")
    expect(page.locator(".rows li", has_text="is missing")).to_have_count(ids(page).count())
    link(page, "lost-59").click()
    expect(page.locator(".off-track")).to_be_in_viewport()


def test_the_menu_fits_a_finger_and_the_search_ignores_case_beyond_ascii(root, page):
    page.goto(f"{root}/?view=references")
    if page.viewport_size["width"] < 760:
        assert min(one.bounding_box()["height"] for one in page.locator("nav.top a").all()) >= 44
    page.get_by_label("Conversation id").fill("éMILE")
    page.keyboard.press("Enter")
    expect(ids(page)).to_have_text(["Émile"])


def test_a_mark_goes_on_the_visit_that_is_shown_and_the_admin_token_is_typed_once(server, root, page):
    for name in ("over-1", "over-2"):
        page.goto(f"{root}/?incident=1")
        link(page, name).click()
        page.get_by_role("button", name="Wrong").click()
        if name == "over-1":
            give_admin_token(page)
        expect(page.locator(".heading")).to_contain_text("Marked wrong")
        assert server.conversation(name)["mark"] is None
    assert [cookie["path"] for cookie in page.context.cookies()] == [PREFIX]

    for name in ("over-1", "over-2"):
        link(page, "Feedback").click()
        link(page, name).click()
        expect(page.locator(".verdict")).to_be_in_viewport()
        page.get_by_role("button", name="Undo").click()
        expect(page.get_by_role("button", name="Wrong")).to_be_visible()
    assert server.http.get("/v1/feedback").json()["conversations"] == []


def test_compare_names_its_workflow_and_opens_the_visits_that_it_compared(root, page):
    page.goto(f"{root}/?view=compare")
    form = page.get_by_role("form", name="shop", exact=True)
    assert len({one.bounding_box()["height"] for one in form.locator("select, button").all()}) == 1
    form.get_by_label("Old").select_option("1")
    form.get_by_label("New").select_option("2")
    form.get_by_role("button", name="Compare").click()
    expect(page.locator("#summary")).to_contain_text("Workflow: shop")
    expect(page.locator("#summary")).to_be_in_viewport()
    page.locator("#examples a", has_text="over-").first.click()
    expect(page.locator("#about")).to_contain_text("version 2")
    expect(page.locator(".verdict")).to_be_in_viewport()


def test_a_draft_is_previewed_kept_and_put_in_force(server, root, page):
    workflow = f"desk-{page.viewport_size['width']}"
    rules, draft = RULES.format(workflow=workflow), page.get_by_label("The rules file")
    send(server, stamped([refund(f"{workflow}-{n}", n, workflow) for n in (30, 50, 70)], MORNING))
    send(server, stamped([refund(f"{workflow}-70", 10, workflow)], NEXT_DAY))
    page.goto(f"{root}/?view=rules")
    link(page, "Write other rules").click()

    draft.fill(rules.replace("same:", "smae:"))
    page.get_by_role("button", name="Preview").click()
    give_admin_token(page)
    expect(page.locator("#mistake")).to_contain_text("smae")
    expect(page.locator("#mistake")).to_be_in_viewport()
    expect(page.locator(".code mark")).to_have_text("5")

    draft.fill(rules.replace("at-most-paid", f'"{MARKUP}"'))
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#flagged")).to_have_text("It would flag 2 of the latest 4 stored conversations.")
    expect(page.locator("#flagged")).to_be_in_viewport()
    expect(page.locator("#preview h3")).to_have_text(MARKUP)
    assert layout_faults(page) == []
    with page.expect_popup() as opened:
        link(page, f"{workflow}-70").click()
    expect(opened.value.locator(".target")).to_contain_text('"amount": 70')
    assert workflow not in {one["workflow"] for one in server.http.get("/v1/rules").json()["versions"]}

    draft.fill(rules)
    page.reload()
    expect(draft).to_have_value(rules)
    page.get_by_role("button", name="Put in force").click()
    expect(page.locator("#saved")).to_contain_text(f"Version 1 of the rules for {workflow} is in force")
    expect(page.locator("#rules tr", has_text=workflow)).to_contain_text("waiting for traffic")
    guarded = server.http.post("/v1/guard", json=refund("next", 41, workflow).as_json()).json()
    assert [one["rule"] for one in guarded["violations"]] == ["at-most-paid"]


def test_an_edit_does_not_replace_a_rival_s_unseen_and_earlier_violations_say_so(server, root, page):
    workflow = f"rival-{page.viewport_size['width']}"
    server.http.post("/v1/rules", content=(rules := RULES.format(workflow=workflow)))
    send(server, [refund(workflow, 50, workflow)])
    page.request.post(f"{root}/sign-in", form={"token": "a"})
    page.goto(f"{root}/?view=rules")
    link(page, f"Edit the rules for {workflow}").click()
    expect(page.get_by_label("The rules file")).to_have_value(rules)
    page.get_by_label("The rules file").fill(mine := rules.replace("total", "total * 2"))
    server.http.post("/v1/rules", content=f"{rules}    severity: info\n")
    page.get_by_role("button", name="Put in force").click()
    expect(page.locator("dialog")).to_contain_text(f"Version 2 of the rules for {workflow} is in force")
    page.get_by_role("button", name="Replace it").click()
    expect(page.locator("#saved")).to_contain_text("Version 3")
    assert server.http.get(f"/v1/rules/versions/3/file?workflow={workflow}").text == mine
    expect(page.locator(".rows li", has_text=workflow)).to_contain_text("Earlier definition")


def test_an_incident_says_how_many_of_its_conversations_were_deleted(server, root, page):
    workflow = f"gone-{page.viewport_size['width']}"
    server.http.post("/v1/rules", content=RULES.format(workflow=workflow))
    send(server, [refund(f"{workflow}-{n}", 50, workflow) for n in range(3)])
    server.http.delete(f"/v1/conversations/{workflow}-0").raise_for_status()
    page.goto(f"{root}/?view=incidents&workflow={workflow}")
    page.locator("#alerting a").click()
    expect(page.locator("#removed")).to_contain_text("Of the 3 affected, 2 can be listed")
    expect(ids(page)).to_have_count(2)


def test_a_backtest_is_not_green_while_its_only_rule_is_untested(page, reference_file, clinic, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text("[{name: once, step: no_such_tool, at_most: 1}]")
    log, report = write_lines(tmp_path / "log.jsonl", clinic.healthy), tmp_path / "report.html"
    invoke("backtest", log, "--reference", reference_file, "--rules", rules, "--html", report, window=20)
    page.goto(report.as_uri())
    expect(page.locator("#untested")).to_be_in_viewport()
    expect(page.locator(".notice.ok")).to_have_count(0)


def test_signing_out_and_in_and_a_lost_address_stay_below_the_prefix(root, page):
    page.goto(f"{root}/?view=rejects")
    with page.expect_response(lambda answer: answer.status == 401):
        page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill("r")
    page.keyboard.press("Enter")
    page.locator("#timeline .point").first.click(force=True)
    page.wait_for_url(f"{root}/?window=*")
    page.goto(f"{root}/no/such/screen")
    link(page, "Go to the first screen").click()
    expect(page.locator("#timeline")).to_be_visible()
