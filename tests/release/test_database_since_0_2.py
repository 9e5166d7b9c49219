"""What 0.2 began to store, under today's code: tool calls, metadata, incidents, rules, feedback and holds."""

import io
import json
import re
import zipfile
from dataclasses import replace

import pytest
import sqlalchemy

from offscript import Conversation
from tests.release.comparing import assert_kept, without_leaks
from tests.release.installation import HOTEL, LEAKY, WITH_RULES, engine, get, page, send, wait_until_judged
from tests.release.surface import hotel_log
from tests.support.traffic import renamed


@pytest.fixture(scope="module", params=WITH_RULES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def incident(server, number):
    listed = get(server, f"/v1/incidents/{number}/conversations")["conversations"]
    return get(server, f"/v1/incidents/{number}") | {"listed": listed}


def corrected(rows, then):
    """An incident's row shows the conversation's own turn and finding, where 0.2 showed the fault's."""
    own = [then["conversations"][row["conversation_id"]] for row in rows]
    return [
        row | {"turn": talk["worst_turn"], "description": talk["finding"] or row["description"]}
        for row, talk in zip(rows, own, strict=True)
    ]


def sent_again(server, then, prefix, agent_version):
    """Judge the hotel's conversations with this prefix once more, as a new version of its agent."""
    own = [replace(Conversation.from_json(c), workflow=HOTEL) for c in hotel_log(then, prefix)]
    send(server, own := renamed(own, f"again-{prefix}", agent_version=agent_version))
    wait_until_judged(server, names := [c.conversation_id for c in own])
    return [server.conversation(name) for name in names]


def test_conversations_keep_their_tool_calls_metadata_marks_and_violations(server, then):
    for name in then["with_tools"]:
        assert_kept(server.conversation(name), then["conversations"][name])
    shown = page(server, conversation="hotel-unchecked-0")
    assert all(words in shown for words in ("HB4110", "voice", "It went wrong."))


def test_resolved_incidents_are_kept_with_their_conversations(server, then):
    resolved = [one for one in then["incidents"] if one["ending"]]
    assert {one["ending"] for one in resolved} == {"recovered", "marked_fine"}
    for one in resolved:
        assert_kept(incident(server, one["id"]), one | {"listed": corrected(one["listed"], then)})
        shown = page(server, incident=one["id"])
        assert all(f">{row['conversation_id']}<" in shown for row in one["listed"])


def test_a_firing_incident_goes_on_and_no_second_one_opens(server, then):
    (firing,) = [one for one in then["incidents"] if one["ending"] is None]
    labels = {key: firing[key] for key in ("workflow", "agent_version")}
    assert [one["id"] for one in get(server, "/v1/incidents", **labels)["incidents"]] == [firing["id"]]
    assert server.metric("incident_id", **labels) == firing["id"]
    now = incident(server, firing["id"])
    assert (now["fired_at"], now["resolved_at"]) == (firing["fired_at"], None)
    assert now["began_at"] <= firing["began_at"]
    # The pending conversations have been judged since, and may have added faults and moved shares.
    faults = [{key: change[key] for key in ("fault", "kind", "description")} for change in firing["changes"]]
    assert_kept({"changes": now["changes"][: len(faults)]}, {"changes": faults})
    names = {row["conversation_id"] for row in firing["listed"]}
    assert names <= {row["conversation_id"] for row in now["listed"]}
    judged = corrected([row for row in firing["listed"] if row["conversation_id"] in then["judged"]], then)
    assert_kept([row for row in now["listed"] if row["conversation_id"] in then["judged"]], judged)


def test_rule_versions_keep_their_files(server, then, release):
    now = without_leaks(get(server, "/v1/rules")["versions"])
    assert_kept(now, [without(version, "file") for version in then["rule_versions"]])
    for version in then["rule_versions"]:
        query = {"workflow": version["workflow"]} if version["workflow"] else {}
        file = server.http.get(f"/v1/rules/versions/{version['version']}/file", params=query)
        assert file.text == version["file"]
    active = [version["file"] for version in then["rule_versions"] if version["active"]]
    assert (release / "rules.yaml").read_text() in active


def test_violations_are_kept(server, then):
    latest = then["violations"][0]["id"]
    now = get(server, "/v1/violations", workflow=HOTEL, before=latest + 1)["violations"]
    assert_kept(now, then["violations"])
    assert not any(violation["superseded"] for violation in now)
    shown = page(server, view="conversations", finding="broken_rule", workflow=HOTEL)
    assert all(f">{violation['conversation_id']}<" in shown for violation in then["violations"])


def test_the_stored_rules_are_in_force(server, then):
    now = sent_again(server, then, "broken", "4.1")
    before = [then["conversations"][c["conversation_id"]] for c in hotel_log(then, "broken")]
    # A new violation's description gives the call's values, where 0.2 gave the rule's words.
    expected = [[without(one, "description") for one in c["violations"]] for c in before]
    assert_kept([c["violations"] for c in now], expected)


def test_marks_and_names_are_kept(server, then):
    now = get(server, "/v1/feedback", workflow=HOTEL)
    assert_kept(now["conversations"], then["conversation_marks"])
    assert_kept(now["changes"], then["change_marks"])
    # A later detector may number the steps anew.
    assert_kept(now["names"], [without(name, "step") for name in then["names"]])
    assert {name["is_tool"] for name in now["names"] if name["step"] is not None} == {True, False}


def test_a_change_marked_fine_stays_silent_and_one_marked_wrong_pages_under_its_name(server, then):
    sent_again(server, then, "curt", "3.1")
    sent_again(server, then, "unchecked", "2.1")
    assert server.metric("drift_alerting", workflow=HOTEL, agent_version="3.1") == 0
    assert server.metric("drift_alerting", workflow=HOTEL, agent_version="2.1") == 1
    windows = get(server, "/v1/windows", workflow=HOTEL, agent_version="2.1")["windows"]
    leading = next(window["changes"][0] for window in windows if window["status"] == "drift")
    assert "Look the booking up" in leading["description"]
    assert leading["mark"]["mark"] == "wrong"


def test_held_conversations_are_scored_once_their_records_are_mended(server, then):
    held, stored = (
        then["held"] | then["leaks"]["held"],
        then["conversations"] | then["leaks"]["conversations"],
    )
    assert server.metric("held_conversations") == len(held)
    for name in then["held"]:
        assert_kept(server.conversation(name), stored[name])
    for name, own in held.items():
        assert server.conversation(name)["status"] == "held"
        send(server, own["mended"])
    wait_until_judged(server, list(held))
    for name, own in held.items():
        now = server.conversation(name)
        assert (len(now["turns"]), now["violations"], now["late_events"]) == (own["turns"], [], 0)
    turns = server.conversation("hotel-held-0")["turns"]
    assert [turn["text"] for turn in turns] == [t["text"] for t in stored["hotel-healthy-0"]["turns"]]
    assert server.metric("held_conversations") == 0
    assert [r for r in get(server, "/v1/rejects")["rejects"] if "-held-" in r["excerpt"]] == []


def test_an_address_that_was_stored_masked_is_the_same_as_one_sent_after_the_upgrade(server, then):
    leaks = then["leaks"]
    send(server, leaks["not_yet_sent"])
    wait_until_judged(server, leaks["open"])
    now = server.conversation(leaks["open"][0])
    assert len(now["turns"]) == len(leaks["sent"] + leaks["not_yet_sent"])
    assert now["violations"] == []
    checked = [rule for rule in get(server, "/v1/rules")["rules"] if rule["workflow"] == LEAKY]
    assert [rule["rule"] for rule in checked] == ["verify-first"]


def test_no_secret_that_the_release_stored_is_left(server, then, url):
    def found_in(text):
        # The plain search first, since a pattern that starts by looking behind is slow.
        present = (secret for secret in then["secrets"] if secret in text)
        return [secret for secret in present if re.search(rf"(?<![\d.]){re.escape(secret)}(?!\d)", text)]

    assert len(found_in(json.dumps(then["leaks"]))) > 20
    with engine(url).connect() as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        rows = [row for table in tables for row in connection.exec_driver_sql(f'SELECT * FROM "{table}"')]
    files = [
        zipfile.ZipFile(io.BytesIO(row.file)) for row in rows if isinstance(getattr(row, "file", 0), bytes)
    ]
    assert found_in("".join(str(v) for row in rows for v in row if not isinstance(v, bytes))) == []
    assert found_in("".join(file.read("dialogues.jsonl").decode() for file in files)) == []
    for name, before in then["leaks"]["conversations"].items():
        assert len(server.conversation(name)["turns"]) >= len(before["turns"])


def test_no_step_names_a_customer_and_names_and_marks_find_their_steps(server, then):
    leaks, own = then["leaks"], {"workflow": LEAKY}
    windows, feedback = get(server, "/v1/windows", **own)["windows"], get(server, "/v1/feedback", **own)
    shown = [
        [window["changes"] for window in windows],
        [server.conversation(name)["step_names"] for name in leaks["judged"]],
        get(server, "/v1/references"),
        get(server, "/v1/incidents", **own),
        feedback,
        server.http.get("/metrics").text,
        page(server, view="references", version=1, **own),
    ]
    assert all(word in json.dumps(leaks["references"]) for word in then["personal"])
    assert [word for word in then["personal"] if word in json.dumps(shown)] == []
    (name,), (mark,) = feedback["names"], feedback["changes"]
    (active,) = (
        v for v in get(server, "/v1/references")["references"] if v["workflow"] == LEAKY and v["active"]
    )
    assert (name["name"], active["steps"][name["step"]]) == ("Ask for the PIN", name["text"])
    assert name["text"].startswith("Welcome back, …")
    assert (mark["mark"], mark["silences"]) == ("fine", True)
    assert "Ask for the PIN" in server.http.get("/metrics").text
