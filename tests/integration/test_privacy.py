"""Masking, keeping no text, retention and deletion, on both databases."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from sqlalchemy import update

import offscript
from offscript import Turn
from offscript.references.building import to_bytes
from offscript.store import deletions, schema
from offscript.store.database import CONVERSATIONS
from tests.support.offscript import invoke
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, turn_events

CLINIC = "/v1/references/clinic_appointment"
PERSONAL = ("ann@example.org", "+44 20 7946 0958", "4111 1111 1111 1111")


def saying(conversations, text):
    return [replace(c, turns=(*c.turns, Turn("user", text))) for c in conversations]


def age(rig, days):
    """Move everything that retention goes by into the past."""
    times = ("created_at", "closed_at", "rejected_at", "seen_at", "deleted_at", "last_scored_at", "added_at")
    times += ("last_at", "last_checked_at", "resolved_at", "received_at", "arrived_at")
    with rig.parts.database.write(CONVERSATIONS) as connection:
        for table in schema.metadata.sorted_tables:
            for column in (column for column in table.c if column.name in times):
                connection.execute(update(table).values({column: column - days * 86_400}))


def filled(rig):
    """Any slow step of a rig is recorded as an outage, so test_downtime.py sees to that table."""
    return {table.name for table in schema.metadata.sorted_tables if rig.rows(table)} - {"outages"}


def in_sqlite_files(database_url, text):
    return any(
        text.encode() in file.read_bytes() for file in Path(database_url[10:]).parent.glob("offscript.db*")
    )


def test_personal_data_reaches_no_table_reject_or_reference(rig, clinic):
    told = " or ".join(PERSONAL)
    rig.run([*renamed(saying(clinic.healthy[:20], told), "c"), {"role": told, "text": told}])
    assert rig.http.post(f"{CLINIC}/build").status_code == 201
    stored = rig.dump()
    assert "[email] or [phone] or [card]" in stored
    assert [value for value in PERSONAL if value in stored] == []


@on_sqlite
def test_unmasked_storage_changes_no_score_and_no_reference(new_rig, clinic, reference):
    rig, given = new_rig(mask_stored_text=False), renamed(saying(clinic.healthy[:20], PERSONAL[0]), "c")
    rig.run(given)
    assert rig.texts("c-0")[-1] == PERSONAL[0]
    assert rig.conversation("c-0")["surprise"] == reference.score(given[:1])[0].surprise
    rig.http.post(f"{CLINIC}/build")
    assert PERSONAL[0] not in str(rig.parts.catalog.get(2).conversations)


def test_without_keep_text_none_stays_and_what_needs_it_says_so(new_rig, clinic, database_url):
    new_rig().run([*renamed(saying(clinic.forked[:1], "Zanzibar"), "earlier"), {"odd": "Zanzibar"}])
    rig, events = new_rig(keep_text=False), turn_events(renamed(saying(clinic.forked[:60], "Zanzibar"), "c"))
    rig.run(events)
    rig.post([{"conversation_id": "c-0", "role": "user", "text": "Zanzibar, late"}, {"odder": "Zanzibar"}])
    rig.sweep()
    assert "Zanzibar" not in rig.dump()
    assert not (database_url.startswith("sqlite") and in_sqlite_files(database_url, "Zanzibar"))

    assert rig.metric("drift_alerting") == 1
    assert rig.post(events).json()["duplicates"] == len(events)
    assert (rig.conversation("c-0")["text_kept"], set(rig.texts("c-0"))) == (False, {"[not kept]"})
    for action in ("build", "accept"):
        assert "keep_text is off" in rig.http.post(f"{CLINIC}/{action}").json()["detail"]
    assert "Text is not kept" in rig.http.get("/").text
    similar = rig.http.get("/v1/similar?conversation_id=c-0").json()
    assert (similar["similar"][0]["conversation_id"], similar["nearest_reference"]["alignment"]) == (
        "earlier-0",
        None,
    )
    assert "needs text" in rig.http.get("/?view=similar&conversation=c-0").text


def test_retention_bounds_every_table_and_spares_what_is_not_yet_judged(
    new_rig, clinic, monkeypatch, tmp_path
):
    monkeypatch.setattr(deletions, "ROWS_PER_CALL", 7)
    monkeypatch.setattr(deletions, "REFERENCE_FILES_KEPT", 1)
    rules = [tmp_path / f"{workflow}.yaml" for workflow in ("clinic_appointment", "lost")]
    for file in rules:
        file.write_text(f"{{workflow: {file.stem}, rules: [{{name: bill, step: bill, required: true}}]}}")
    # Nothing steps the publisher, so its events wait.
    rig = new_rig(rules=rules, webhook_url="http://127.0.0.1:9/")
    rig.run(renamed(clinic.forked[:40], "fork"))
    rig.step("announce")
    rig.post(
        [
            {
                "conversation_id": "part",
                "role": "user",
                "content": ["Hi", {"type": "hologram"}],
                "workflow": "none",
            }
        ]
    )
    unnamed_call = {"messages": [{"role": role, "content": role} for role in ("user", "assistant", "user")]}
    rig.run(
        [
            *renamed(clinic.healthy[:40], "c"),
            {"odd": 1},
            *renamed(clinic.healthy[:1], "lost", workflow="lost"),
        ]
    )
    rig.post(
        [
            {
                "request": unnamed_call,
                "response": {"choices": [{"message": {"role": "assistant", "content": "So"}}]},
                "workflow": "none",
            }
        ]
    )
    rig.settle()
    rig.deliver(0, [], read_until=1)
    rig.http.delete("/v1/conversations/c-0")
    for size in (20, 21):
        file = to_bytes(offscript.build_reference(clinic.reference[:size], name="clinic_appointment"))
        rig.http.post("/v1/references", content=file)
    # What people have said stays until they take it back.
    feedback = {"conversation_marks", "change_marks", "step_names", "step_matches"}
    assert filled(rig) == set(schema.metadata.tables) - feedback - {"backfills", "outages"}

    age(rig, 29)
    before = rig.dump()
    rig.sweep()
    assert rig.dump() == before
    age(rig, 2)
    rig.sweep()
    rig.sweep()
    assert {row.status for row in rig.rows(schema.conversations)} == {"open"}
    rig.settle()
    rig.sweep()
    assert filled(rig) == {
        "installation",
        "reference_versions",
        "positions",
        "deletions",
        "rule_versions",
        "incidents",
    }
    assert {row.version: row.file is not None for row in rig.rows(schema.reference_versions)} == {
        1: True,
        2: False,
        3: True,
    }
    assert "Retention has removed" in rig.http.post(f"{CLINIC}/versions/2/activate").json()["detail"]

    rig.run(renamed(clinic.healthy[:3], "unjudged"))
    age(rig, 365)
    rig.sweep()
    assert (len(rig.rows(schema.scores)), rig.rows(schema.deletions)) == (3, [])
    # The rules' incidents ended a month after the drift's, when retention took their conversations.
    endings = [(row.rule, row.ending) for row in sorted(rig.rows(schema.incidents))]
    assert endings == [("bill", "deleted"), ("bill", "deleted"), ("bill", None)]
    age(rig, 31)
    rig.sweep()
    assert [row.ending for row in rig.rows(schema.incidents)] == [None]


def test_a_deleted_conversation_is_gone_and_no_replay_brings_it_back(rig, clinic, database_url):
    (secret,) = saying(renamed(clinic.forked[:1], "ann/100%"), "Zanzibar")
    name, events = secret.conversation_id, turn_events([secret])
    unreadable = {"conversation_id": name, "role": "narrator", "text": "Zanzibar"}
    rig.run(events)
    rig.run([*renamed(clinic.healthy[:19], "c"), unreadable, {"odd": 1}])
    assert rig.windows()[0]["worst"][0]["conversation_id"] == name

    address = "/v1/conversations/ann%2F100%25-0"
    assert rig.http.delete(address).json() == {"deleted": 1, "rejects": 1, "in_references": []}
    assert not (database_url.startswith("sqlite") and in_sqlite_files(database_url, "Zanzibar"))
    assert rig.post([*events, secret, unreadable]).json()["deleted"] == len(events) + 1
    rig.deliver(0, events, read_until=1)
    rig.settle()
    assert rig.http.get(address).status_code == 404
    assert [word for word in ("Zanzibar", "ann/100") if word in rig.dump()] == []
    assert len(rig.rows(schema.scores)) == 19
    assert sorted(row.excerpt for row in rig.rows(schema.rejects)) == ["[not kept]", '{"odd": 1}']
    assert rig.http.get("/").status_code == 200


@pytest.mark.parametrize("name", [4711, "+44 20 7946 0958", "ann@example.org"])
def test_a_deletion_finds_its_rejects_whatever_the_id_and_the_wrapping(rig, name):
    bad = {"conversation_id": name, "role": "narrator", "text": "Zanzibar"}
    other = {"conversation_id": 47110, "role": "narrator", "text": "Timbuktu"}
    envelope = {"log": json.dumps(bad) + "\n", "stream": "stdout"}
    records = [bad, envelope, {"data": [other, bad]}, {"customer": name, "words": "Zanzibar"}]
    rig.post(records)
    rig.http.post("/v1/events", content=json.dumps(bad)[:-1])
    assert rig.dump().count("Zanzibar") == 5
    rig.http.delete(f"/v1/conversations/{name}")
    rig.post(records[:3])
    assert ("Zanzibar" in rig.dump(), "Timbuktu" in rig.dump()) == (False, True)


def test_a_deletion_takes_its_text_out_of_references_on_every_copy(new_rig, clinic, reference, changed):
    def said(conversation):
        return {turn.text for turn in conversation.turns if turn.role == "agent"}

    (step,) = (step for step in reference.steps if "birth" in step)
    holders = [c for c in clinic.reference if any("Solveig" in text for text in said(c))]
    others = set().union(*(said(c) for c in clinic.reference + clinic.healthy if c not in holders))
    live = renamed([c for c in changed if said(c) <= others][:40], "c")
    rig, other = new_rig(), new_rig()
    other.run([*live, replace(holders[0], conversation_id="twin")])
    assert step in other.http.get("/metrics").text
    assert (
        other.http.get("/v1/similar?conversation_id=twin").json()["nearest_reference"]["conversation_id"]
        == holders[0].conversation_id
    )

    rig.http.delete("/v1/conversations/twin")
    for holder in holders:
        assert rig.http.delete(f"/v1/conversations/{holder.conversation_id}").json() == {
            "deleted": 0,
            "in_references": [{"workflow": "clinic_appointment", "version": 1}],
            "rebuild": ["offscript reference rebuild clinic_appointment"],
        }
    other.parts.judge.step()
    other.run(renamed(live, "later"))
    assert [text for text in said(holders[0]) - others if text in rig.dump()] == []
    assert said(holders[0]) - others
    nearest = other.http.post("/v1/similar", json=holders[0].as_json()).json()["nearest_reference"]
    assert nearest["conversation_id"] not in ("[deleted]", holders[0].conversation_id)
    assert "birth" in other.windows()[0]["changes"][0]["description"]

    rebuilt = rig.parts.versions.rebuild("clinic_appointment")
    assert rebuilt.dialogues == len(clinic.reference) - len(holders)
    assert rig.metric("drift_alerting") == 1


SECRETS = [
    {"role": "agent", "text": "What is your PIN?"},
    {"role": "user", "text": "It's 771204"},
    {"role": "user", "text": "And my password is tulip-1"},
    {
        "role": "tool_call",
        "text": "login",
        "arguments": {"user": {"adminPassword": "tulip-2", "cvv": 771204}, "authorization": "Basic tulip"},
        "result": "{'session': {'access_token': 'tulip-3'}}",
    },
    {"role": "agent", "text": "I have used tulip-2."},
]


@pytest.mark.parametrize("workflow", ["clinic_appointment", "another"])
def test_no_secret_is_stored_or_shown(rig, workflow):
    turns = [turn | {"conversation_id": "c", "workflow": workflow} for turn in SECRETS]
    rig.post([*turns, SECRETS[3] | {"role": "odd"}])
    shown = rig.http.get("/v1/conversations/c").text
    rig.run([{"conversation_id": "c", "end": True}])
    shown += rig.http.get("/?conversation=c").text + rig.dump()
    assert [secret for secret in ("tulip", "771204") if re.search(rf"(?<![\d.]){secret}", shown)] == []
    assert len(rig.texts("c")) == len(SECRETS)


@on_sqlite
def test_without_text_a_conversation_that_rules_watch_keeps_none(new_rig, clinic, tmp_path, monkeypatch):
    (rules := tmp_path / "rules.yaml").write_text("{workflow: a, rules: [{name: n, step: x, never: true}]}")
    rig = new_rig(rules=[rules], keep_text=False)
    rig.run([replace(clinic.healthy[0], conversation_id=name, workflow=name) for name in "ab"])
    assert [rig.conversation(name)["text_kept"] for name in "ab"] == [False, True]
    # The other waits for a reference, but not for ever.
    monkeypatch.setattr(deletions, "WAITING_SECONDS", 0)
    rig.sweep()
    assert not rig.conversation("b")["text_kept"]


def test_deleting_an_id_that_has_only_rejects_counts_them(rig, database_url):
    rig.post([{"conversation_id": name, "role": "narrator", "text": str(n)} for n, name in enumerate("aabc")])
    said = invoke("delete", "a", database=database_url).stdout
    assert said == "a: deleted 2 rejects; the id is now refused.\n"
    assert rig.http.delete("/v1/conversations/b").json() == {"deleted": 0, "rejects": 1, "in_references": []}
    assert [row.conversation_id for row in rig.rows(schema.rejects)] == ["c"]
