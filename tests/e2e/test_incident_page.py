"""An incident in Chromium, on a phone and at a desk."""

import csv
from dataclasses import replace

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.offscript import Server
from tests.support.traffic import json_lines, renamed

MARKUP = "<img src=x onerror=alert(1)>&a=b"


@pytest.fixture(scope="module")
def server(tmp_path_factory, reference_file, clinic, changed):
    lost = renamed(changed[:60], "lost", metadata={"channel": MARKUP, "trace_id": "4bf92f35" * 4})
    kept = renamed(clinic.healthy, "kept", metadata={"channel": "chat"})
    settings = {"reference": reference_file, "window": 40, "trace_url": "https://traces.example/{trace_id}"}
    with Server(tmp_path_factory.mktemp("incident"), **settings) as started:
        mixed = [conversation for pair in zip(lost, kept, strict=True) for conversation in pair]
        started.http.post("/v1/events", content=json_lines(mixed))
        started.wait_until_windows_hold(120)
        # The last affected customer comes back.
        again = replace(clinic.healthy[0], conversation_id="lost-59", agent_version="next")
        started.http.post("/v1/events", content=json_lines([again]))
        yield started


@pytest.mark.parametrize("width", [390, 1280])
def test_from_the_list_of_incidents_to_the_export(server, width):
    with browser_page() as page:
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"{server.url}/?view=incidents")
        page.get_by_role("link", name="Incident 1").click()
        expect(page.locator("#faults")).to_contain_text("date of birth")
        expect(page.locator("#faults")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        page.get_by_role("link", name=f"100% of affected are channel={MARKUP}").click()
        expect(page.get_by_label("A condition on metadata")).to_have_value(f"channel={MARKUP}")
        listed = page.locator(".affected a.text").all_inner_texts()
        page.get_by_role("link", name="Older").click()
        expect(page.get_by_role("link", name="Newest")).to_be_visible()
        listed += page.locator(".affected a.text").all_inner_texts()
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        with download.value.path().open(encoding="utf-8-sig", newline="") as file:
            assert [row["conversation_id"] for row in csv.DictReader(file)] == listed
        assert len(listed) > 50
        with page.expect_download() as download:
            page.get_by_role("link", name="XLSX").click()
        with download.value.path().open("rb") as file:
            assert [cell.value for cell in openpyxl.load_workbook(file).active["B"][1:]] == listed

        page.get_by_label("A condition on metadata").fill("channel=chat")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("#affected")).to_contain_text("None is in this selection.")


@pytest.mark.parametrize("width", [390, 1280])
def test_from_a_customer_s_id_to_everyone_who_shares_the_fault(server, width):
    with browser_page() as page:
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"{server.url}/?conversation=lost-59")
        page.locator("#visits").get_by_role("link", name="Incident 1").click()
        page.get_by_role("link", name="lost-59").click()
        expect(page.locator(".listed")).to_contain_text("Incident 1 lists it")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.locator(".listed").get_by_role("link", name="others").click()
        expect(page.locator("#affected")).to_be_in_viewport()
