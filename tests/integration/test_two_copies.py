"""Two running copies of the service on one real PostgreSQL. Each request may reach either."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import psycopg
import pytest

from offscript import Conversation, Turn
from offscript.references.archive import unpack
from offscript.store.schema import metadata
from tests.support.offscript import Server
from tests.support.processes import eventually
from tests.support.traffic import json_lines, renamed, turn_events

WORKFLOW = "clinic_appointment"
RULES = "workflow: {}\nrules: [{{name: small-refunds, step: refund, only_if: args.code == 'small'}}]"


@contextmanager
def two_copies(folder, url, **settings):
    with ExitStack() as running, ThreadPoolExecutor() as threads:
        servers = [Server(folder, database=url, window=20, **settings) for _ in range(2)]
        yield list(threads.map(running.enter_context, servers))


@pytest.fixture(scope="module")
def url(postgres, postgresql_template):
    return postgres.new_database(like=postgresql_template)


@pytest.fixture(scope="module")
def copies(url, reference_file, tmp_path_factory):
    with two_copies(tmp_path_factory.mktemp("copies"), url, reference=reference_file) as both:
        yield both


def on_each(copies, request, *values):
    """At the same time."""
    with ThreadPoolExecutor() as threads:
        return list(threads.map(request, copies, *values))


def send(copy, records):
    assert copy.http.post("/v1/events", content=json_lines(records)).status_code == 202


def send_spread(copies, conversations):
    """Each copy gets every other turn of each conversation. The last turns follow, which end them."""
    events = turn_events(conversations)
    earlier, last = ([event for event in events if event.get("end", False) is ends] for ends in (False, True))
    for part in (earlier, last):
        on_each(copies, send, (part[::2], part[1::2]))


def agreed(copies, path):
    first, second = (copy.http.get(path).raise_for_status().json() for copy in copies)
    assert first == second
    return first


def wait_for(copies, metric, value, **labels):
    eventually(
        lambda: all(copy.metric(metric, **labels) == value for copy in copies), f"{metric} {value}", 30
    )


def stored_text(url):
    with psycopg.connect(url) as connection:
        return str([connection.execute(f'SELECT * FROM "{name}"').fetchall() for name in metadata.tables])


def refund(name, workflow, code):
    turns = (
        Turn("user", f"Refund me, I am {name}-speaking."),
        Turn("tool_call", "refund", {"code": code}, "true"),
    )
    return Conversation(name, (*turns, Turn("agent", "Done.")), workflow, metadata={"town": f"{name}-town"})


def test_of_two_people_who_mark_at_once_the_second_is_told_and_both_copies_follow_the_first(copies, changed):
    send_spread(copies, renamed(changed[:40], "marked", agent_version="marked"))
    wait_for(copies, "segment_conversations_total", 40, agent_version="marked")
    wait_for(copies, "drift_alerting", 1, agent_version="marked")
    window = eventually(lambda: [w for w in copies[0].windows() if w["alerting"]], "a window")[0]["id"]

    def mark(method, path, about, copy, note):
        body = about | {"mark": "fine", "note": note}
        return copy.http.request(method, f"/v1/feedback/{path}", json=body, params={"seen": 0})

    for kind, request in {
        "conversations": partial(mark, "PUT", "conversations/marked-0", {}),
        "changes": partial(mark, "POST", "changes", {"window": window, "rank": 1}),
    }.items():
        first, second = sorted(on_each(copies, request, ("Ann's", "Bob's")), key=lambda a: a.status_code)
        assert (first.is_success, second.status_code) == (True, 409)
        assert first.json()["note"] in second.json()["detail"]
        assert agreed(copies, "/v1/feedback")[kind] == [first.json()]

    wait_for(copies, "drift_alerting", 0, agent_version="marked")
    assert copies[1].http.delete(f"/v1/feedback/changes/{first.json()['id']}").status_code == 204
    wait_for(copies, "drift_alerting", 1, agent_version="marked")


def test_each_violation_counts_once_whichever_copy_took_its_turns(copies):
    assert copies[0].http.post("/v1/rules", content=RULES.format("shop")).status_code == 201
    log = [refund(f"shop-{n}", "shop", "small" if n % 4 else "large") for n in range(40)]
    send_spread(copies, log)
    # A sender's retry reaches both copies.
    on_each(copies, send, [turn_events(log)] * 2)

    def counts(copy):
        (rule,) = (rule for rule in copy.http.get("/v1/rules").json()["rules"] if rule["workflow"] == "shop")
        return rule["conversations"], rule["broken"], rule["violations"], rule["alerting"]

    wait_for(copies, "rule_violations_total", 10, workflow="shop")
    eventually(lambda: counts(copies[0])[0] >= 40, "every conversation to end")
    assert on_each(copies, counts) == [(40, 10, 10, True)] * 2
    violations = agreed(copies, "/v1/violations?workflow=shop")["violations"]
    assert sorted(v["conversation_id"] for v in violations) == sorted(c.conversation_id for c in log[::4])
    (incident,) = agreed(copies, "/v1/incidents?workflow=shop")["incidents"]
    assert (incident["rule"], incident["affected"]) == ("small-refunds", 10)


def test_what_one_copy_deletes_the_other_neither_shows_nor_takes_again(copies, url):
    one, other = copies
    assert one.http.post("/v1/rules", content=RULES.format("desk")).status_code == 201
    log = [refund("leaver", "desk", "leaver-code"), refund("stayer", "desk", "small")]
    send_spread(copies, log)
    eventually(lambda: other.conversation("leaver")["status"] == "unmatched", "the conversation to end")
    eventually(lambda: agreed(copies, "/v1/incidents?workflow=desk")["incidents"], "the incident")
    assert other.http.put("/v1/feedback/conversations/leaver", json={"mark": "wrong"}).is_success

    assert one.http.delete("/v1/conversations/leaver").json()["deleted"] == 1
    send(other, turn_events(log, start=1_780_000_000))
    assert [copy.http.get("/v1/conversations/leaver").status_code for copy in copies] == [404, 404]
    assert agreed(copies, "/v1/violations?workflow=desk")["violations"] == []
    assert agreed(copies, "/v1/incidents?workflow=desk")["incidents"][0]["ending"] == "deleted"
    assert ("leaver" in stored_text(url), "stayer-speaking" in stored_text(url)) == (False, True)


def test_a_deleted_dialogue_leaves_the_reference_that_the_other_copy_has_loaded(copies, clinic):
    one, other = copies
    dialogue = clinic.reference[0]

    def nearest():
        found = other.http.post("/v1/similar", json=replace(dialogue, workflow=WORKFLOW).as_json())
        return found.json()["nearest_reference"]["conversation_id"]

    assert nearest() == dialogue.conversation_id
    assert one.http.delete(f"/v1/conversations/{dialogue.conversation_id}").json()["in_references"]
    eventually(lambda: nearest() != dialogue.conversation_id, "the other copy to follow", 30)
    archive, _ = unpack(other.http.get(f"/v1/references/{WORKFLOW}/versions/1/file").content, "The file")
    assert dialogue.conversation_id not in [own["conversation_id"] for own in archive.dialogues]


def test_without_keep_text_both_copies_alert_and_neither_leaves_text(
    postgres, postgresql_template, reference_file, changed, tmp_path
):
    url = postgres.new_database(like=postgresql_template)
    with two_copies(tmp_path, url, reference=reference_file, keep_text=False) as copies:
        assert copies[0].http.post("/v1/rules", content=RULES.format("shop")).status_code == 201
        said = Turn("user", "I am Quillon.")
        drifting = [replace(c, turns=(*c.turns, said)) for c in renamed(changed[:40], "c")]
        send_spread(copies, [*drifting, refund("r", "shop", "Quillon")])
        assert copies[1].http.post("/v1/events", json={"id": "bad", "turns": "Quillon"}).status_code == 400
        wait_for(copies, "segment_conversations_total", 40)
        wait_for(copies, "drift_alerting", 1)
        eventually(lambda: copies[0].conversation("r")["status"] == "unmatched", "the refund to end")

        assert {turn["text"] for turn in agreed(copies, "/v1/conversations/c-0")["turns"]} == {"[not kept]"}
        (violation,) = agreed(copies, "/v1/violations")["violations"]
        assert violation["description"] == copies[0].http.get("/v1/rules").json()["rules"][0]["description"]
        assert len(agreed(copies, "/v1/rejects")["rejects"]) == 1
        everything = stored_text(url) + "".join(copy.output() for copy in copies)
        assert [word for word in ("Quillon", "r-speaking", "r-town") if word in everything] == []
