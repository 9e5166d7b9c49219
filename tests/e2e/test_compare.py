"""`offscript compare`, its report and its screen."""

import json

from playwright.sync_api import expect
from typer.testing import CliRunner

from offscript.cli import app
from tests.support import airline
from tests.support.browser import browser_page
from tests.support.local import LocalServer
from tests.support.processes import eventually
from tests.support.traffic import renamed, write_lines

MARKUP = "<img src=x onerror=alert(1)>"
OLD = renamed(airline.conversations(0, 30), "old", agent_version="1.0")
NEW = renamed(list(map(airline.unchecked, airline.conversations(100, 30))), MARKUP, agent_version=MARKUP)


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


def test_the_exit_status_is_the_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, few = write_lines(tmp_path / "old.jsonl", OLD), write_lines(tmp_path / "few.jsonl", NEW[:4])
    (folder := tmp_path / "logs").mkdir()
    write_lines(folder / "monday.jsonl", airline.conversations(200, 30))
    same, little = compare(old, folder), compare(old, few, "--json")
    assert same.exit_code == 0
    assert same.stdout.startswith("The same procedure. With under 60 conversations")
    assert (little.exit_code, json.loads(little.stdout)["new"]["more_needed"]) == (3, 26)
    assert "There is no file b.jsonl" in str(compare(old, "b.jsonl").exception)
    assert "Neither a.jsonl nor b.jsonl is a file" in str(compare("a.jsonl", "b.jsonl").exception)
    assert "would replace your dialogues" in str(compare(old, few, "--html", old).exception)


def test_a_field_of_the_log_and_a_rules_file_are_reported_first(tmp_path):
    def log(name, talks, successes):
        lines = [{**talk.as_json(), "resolved": n < successes} for n, talk in enumerate(talks)]
        (path := tmp_path / name).write_text("\n".join(map(json.dumps, lines)))
        return path

    (rules := tmp_path / "rules.yml").write_text("- {name: once, step: get_booking, at_most: 9}")
    logs = log("old.jsonl", OLD[:9], 9), log("new.jsonl", NEW[:9], 0)
    done = compare(*logs, "--outcome", "resolved", "--rules", rules)
    assert done.exit_code == 1
    assert done.stdout.startswith("The results differ: resolved=true in 0%, down from 100%.")
    assert "the rule once is broken: within chance" in done.stdout
    assert "these occur:" in str(compare(*logs, "--outcome", "resolve").exception)
    assert "would replace" in str(compare(*logs, "--rules", rules, "--html", rules).exception)


def test_stored_versions_are_compared_on_the_screen_and_in_a_report(tmp_path):
    with LocalServer(tmp_path, admin_token="a", read_token="r") as server:
        server.send(OLD + NEW)
        eventually(lambda: server.metric("conversations_unmatched_total") == 60, "every conversation")
        report, database = tmp_path / "report.html", f"sqlite:///{tmp_path}/offscript.db"
        done = compare("1.0", MARKUP, "--database", database, "--html", report)
        assert done.exit_code == 1
        assert "  0% -> 100%  (+84 to +100)  the tool get_booking is missing" in done.stdout
        with browser_page(http_credentials={"username": "", "password": "r"}) as page:
            page.goto(report.as_uri())
            cells = ["the tool get_booking is missing", "0%", "100%", "+100", "+84 to +100", ""]
            expect(page.locator(".changes tr").nth(1).locator("td")).to_have_text(cells)
            page.goto(f"{server.url}/?view=compare")
            page.get_by_label("Old").select_option("1.0")
            page.get_by_label("New").select_option(MARKUP)
            page.get_by_role("button", name="Compare").click()
            expect(page.locator("#summary")).to_contain_text(f"New: {MARKUP}, 30", timeout=30_000)
            page.locator("#examples a").first.click()
            expect(page.locator("main")).to_contain_text("I found your flight")
