"""What goes into the next reference: conditions, marks, rules, and accepting one version of the agent."""

from dataclasses import replace

import pytest
from sqlalchemy import insert
from typer.testing import CliRunner

import offscript
from offscript.cli import app, reference
from offscript.operations import learning
from offscript.store import browsing
from offscript.store.database import CONVERSATIONS
from offscript.store.schema import conversation_marks
from tests.support import airline
from tests.support.rig import on_sqlite
from tests.support.samples import records_of
from tests.support.traffic import json_lines, renamed, turn_events, write_lines

CLINIC = "/v1/references/clinic_appointment"
LOOK_UP = "rules: [{name: look-up-first, step: [cancel_*, change_*], after: get_booking, tolerate: 0.9}]"


@pytest.fixture(scope="module")
def airline_file(encoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("references") / "airline.reference"
    built = offscript.build_reference(airline.conversations(0, 60), encoder=encoder, name="airline")
    offscript.save_reference(built, path)
    return path


def command(line, *arguments, typed=None):
    return CliRunner().invoke(app, ["reference", *line.split(), *map(str, arguments)], input=typed)


def mark(rig, name, verdict):
    with rig.parts.database.write(CONVERSATIONS) as connection:
        row = {"conversation": browsing.number_of(connection, name), "conversation_id": name}
        connection.execute(insert(conversation_marks).values(**row, mark=verdict, note="", marked_at=0))


def learned(rig, version):
    return {c.conversation_id for c in rig.parts.catalog.get(version).conversations}


def rated(conversations):
    return [replace(c, metadata={"rating": 5 if n < 22 else 1}) for n, c in enumerate(conversations)]


def test_a_build_from_files_filters_on_a_field_and_keeps_no_metadata(clinic, tmp_path):
    records = [c.as_json() | {"outcome": "resolved"} for c in rated(clinic.healthy[:30])]
    log, out = write_lines(tmp_path / "log.jsonl", records), tmp_path / "out.reference"
    result = command("build --name clinic --where outcome=resolved --where rating>=4 --out", out, log)
    assert "Left out 8 for not meeting" in result.stderr
    assert [c.metadata for c in offscript.load_reference(out).conversations] == [{}] * 22


def test_a_stored_build_follows_conditions_and_marks(rig, clinic):
    rig.run(turn_events(rated(renamed(clinic.healthy[:30], "c", agent_version="1"))))
    rig.run(renamed(clinic.healthy[30:32], "other", agent_version="2"))
    for name, verdict in (("c-0", "wrong"), ("c-1", "fine"), ("other-0", "fine")):
        mark(rig, name, verdict)
    built = rig.http.post(f"{CLINIC}/build", params={"where": "rating>=4", "agent_version": "1"}).json()
    assert learned(rig, 2) == {"other-0", *(f"c-{n}" for n in range(1, 22))}
    assert (built["left_out"]["where"], built["left_out"]["marked_wrong"], built["added_as_fine"]) == (
        8,
        1,
        1,
    )
    assert "these occur: rating" in rig.http.post(f"{CLINIC}/build?where=stars=5").json()["detail"]
    assert "Left out 24 for not" in rig.http.post(f"{CLINIC}/build?where=rating=1").json()["detail"]


@on_sqlite
def test_a_topic_build_follows_conditions_and_marks(rig, clinic, monkeypatch):
    logged = renamed(clinic.healthy[:30], "c")
    rig.run([logged[0], *renamed(clinic.healthy[30:31], "other")])
    mark(rig, "c-0", "wrong")
    mark(rig, "other-0", "fine")
    log = json_lines(c.as_json() | {"survey": {"stars": n}} for n, c in enumerate(logged))
    monkeypatch.setattr(learning, "topic_records", lambda *_: records_of(log))
    rig.http.post(f"{CLINIC}/build", params={"source": "topic", "where": "survey.stars<22"})
    assert learned(rig, 2) == {"other-0", *(f"c-{n}" for n in range(1, 22))}


@on_sqlite
def test_metadata_is_masked_and_goes_with_the_text_but_for_the_trace(new_rig, clinic):
    trace = {"trace_id": "4111111111111111aa0f9d2c6b7e8a3d"}
    metadata = trace | {"user": "ann@example.com", "town": "Zanzibar"}
    (rig := new_rig()).run(renamed(clinic.healthy[:1], "earlier", metadata=metadata))
    assert rig.conversation("earlier-0")["metadata"] == metadata | {"user": "[email]"}
    (rig := new_rig(keep_text=False)).run(renamed(clinic.healthy[:1], "later", metadata=metadata))
    rig.sweep()
    assert [rig.conversation(name)["metadata"] for name in ("earlier-0", "later-0")] == [trace, trace]
    assert "Zanzibar" not in rig.dump()


def test_accepting_one_version_leaves_the_alert_of_another(new_rig, clinic, changed):
    rig = new_rig(alert_hold_seconds=0)
    rig.run(renamed(changed[:40], "intended", agent_version="2.0"))
    rig.run(renamed(clinic.forked[:40], "faulty", agent_version="2.1"))
    refusal = rig.http.post(f"{CLINIC}/accept").json()["detail"]
    assert all(f"accept clinic_appointment --agent-version {v}`" in refusal for v in ("2.0", "2.1"))

    flowkl, before = rig.metric("flowkl", agent_version="2.1"), rig.dump()
    shown = rig.http.post(f"{CLINIC}/accept?agent_version=2.0&dry_run=true")
    assert (shown.status_code, shown.json()["still_alerting"], rig.dump()) == (200, ["2.1"], before)
    assert "birth" in (words := shown.json()["new_normal"][0]["description"])
    assert "is no longer" in words

    accepted = rig.http.post(f"{CLINIC}/accept?agent_version=2.0").json()
    assert accepted["new_normal"] == shown.json()["new_normal"]
    assert learned(rig, 2) == {f"intended-{n}" for n in range(40)}
    rig.settle()
    assert [rig.metric("drift_alerting", agent_version=v) for v in ("2.0", "2.1")] == [0, 1]
    assert rig.metric("flowkl", agent_version="2.1") == flowkl
    assert rig.http.get("/?workflow=clinic_appointment&agent_version=2.1").is_success
    following = rig.http.post(f"{CLINIC}/accept?dry_run=true").json()
    assert (following["agent_version"], following["conversations"]) == ("2.1", 40)

    rig.run(renamed(changed[:60], "mended", agent_version="2.1"))
    assert rig.metric("drift_alerting") == 0


@on_sqlite
def test_the_command_shows_the_new_normal_and_asks_only_at_a_terminal(
    new_rig, airline_file, database_url, monkeypatch
):
    rig = new_rig(reference=[airline_file])
    rig.run([airline.unchecked(c) for c in airline.conversations(100, 40)])
    line = f"accept airline --database {database_url}"
    shown = command(f"{line} --dry-run").stdout
    assert "the tool get_booking is no longer called" in shown
    assert "calls no longer wait for the tool get_booking" in shown
    with monkeypatch.context() as patch:
        patch.setattr(reference, "_is_interactive", lambda: True)
        assert "Not accepted" in str(command(line, typed="n\n").exception)
        assert rig.versions() == {1: "active"}
        assert "Version 2 of airline is active" in command(f"{line} --yes").stdout
    rig.http.post("/v1/references/airline/rollback")
    assert "Version 2 of airline is active" in command(line).stdout


@on_sqlite
def test_accept_never_learns_what_breaks_a_rule(new_rig, airline_file, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text(LOOK_UP)
    rig = new_rig(reference=[airline_file], rules=[rules])
    writing = [c for c in airline.conversations(100, 60) if airline.writes(c)]
    rig.run(renamed(map(airline.unchecked, writing[:20]), "bad"))
    mark(rig, "bad-0", "fine")
    path = "/v1/references/airline/accept?since=1h"
    assert "got 0. Left out 20 for breaking a declared rule: look-up-first (20)" in rig.http.post(path).text
    rig.run(renamed(writing[20:42], "good"))
    mark(rig, "good-0", "wrong")
    left_out = rig.http.post(path).json()["left_out"]
    assert (left_out["by_rule"], left_out["marked_wrong"]) == ({"look-up-first": 20}, 1)
    assert learned(rig, 2) == {f"good-{n}" for n in range(1, 22)}


@on_sqlite
def test_accept_says_that_it_needs_text_even_without_the_setting(new_rig, changed):
    new_rig(keep_text=False).run(renamed(changed[:20], "c"))
    for query in ("", "?since=1h"):
        assert "needs text" in new_rig().http.post(f"{CLINIC}/accept{query}").json()["detail"]
