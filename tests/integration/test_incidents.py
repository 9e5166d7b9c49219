"""From an alert to every conversation that it touched."""

import csv
import io
import json
import random
import re
from dataclasses import replace

import pytest
from sqlalchemy import update

from offscript import Turn, build_reference
from offscript.references.building import to_bytes
from offscript.starters import STARTER_WORKFLOWS, starter_set
from offscript.store.schema import segments
from tests.support import airline
from tests.support.monitor import listed, replayed
from tests.support.offscript import invoke
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, turn_events, write_lines

WORKFLOW, START, HOUR = "clinic_appointment", 1_770_000_000, 3_600


def incidents(rig):
    return rig.http.get("/v1/incidents").json()["incidents"][::-1]


def affected(rig, number=1, **query):
    answer = rig.http.get(f"/v1/incidents/{number}/conversations", params={"limit": 1000, **query})
    return answer.json()["conversations"]


def names(rows):
    return {row["conversation_id"] for row in rows}


@pytest.fixture(scope="module")
def changed(changed):
    """Without those in which the date of birth still comes up, as in a correction."""
    return [c for c in changed if not any(re.search(r"\b19\d\d\b", turn.text) for turn in c.turns)]


@pytest.fixture(scope="module")
def traffic(clinic, changed):
    """An hour apart: 50 healthy, then 150 of which the 75 by voice lack the date of birth."""
    during = renamed(changed[:75], "lost", metadata={"channel": "voice", "trace_id": "t/1"})
    during += renamed((clinic.healthy * 2)[:75], "kept", metadata={"channel": "chat"})
    random.Random(1).shuffle(during)
    every = [*renamed(clinic.healthy[:50], "before"), *during]
    return [c.as_json() | {"timestamp": START + n * HOUR} for n, c in enumerate(every)]


def test_the_export_has_the_conversations_whose_step_was_removed(new_rig, traffic, clinic):
    rig = new_rig(window=60, trace_url="https://traces.example/{trace_id}")
    for start in range(0, len(traffic), 7):
        rig.run(traffic[start : start + 7])
    lost = [record for record in traffic if record["conversation_id"].startswith("lost")]

    (incident,) = incidents(rig)
    assert (incident["workflow"], incident["resolved_at"], incident["affected"]) == (WORKFLOW, None, 75)
    assert (incident["began_at"], incident["last_affected_at"]) == (
        lost[0]["timestamp"],
        lost[-1]["timestamp"],
    )
    (change,) = incident["changes"]
    assert "date of birth" in change["description"]
    assert rig.metric("incident_id") == incident["id"]

    text = rig.http.get("/v1/incidents/1/export?format=csv").content.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["conversation_id"] for row in rows] == [record["conversation_id"] for record in lost[::-1]]
    assert {(row["metadata.channel"], row["trace_url"]) for row in rows} == {
        ("voice", "https://traces.example/t%2F1")
    }
    whole = {c.turns[0].text: c.turns for c in clinic.healthy + clinic.reference}
    asked = [
        next(n for n, t in enumerate(whole[r["turns"][0]["text"]]) if t.role == "agent" and "birth" in t.text)
        for r in lost[::-1]
    ]
    assert sum(abs(int(row["turn"]) - turn) <= 1 for row, turn in zip(rows, asked, strict=True)) >= 0.85 * 75
    lines = rig.http.get("/v1/incidents/1/export").text.splitlines()
    assert list(map(json.loads, lines)) == affected(rig)

    found = rig.http.get("/v1/incidents/1").json()["concentrations"][0]
    assert found["description"] == "100% of affected are channel=voice, against 50% of traffic"
    assert (len(affected(rig, where="channel=voice")), affected(rig, where="channel=chat")) == (75, [])
    assert "voice" not in rig.http.get("/metrics").text


@on_sqlite
def test_the_list_pages_and_mistakes_are_named(rig, traffic, database_url):
    rig.run(traffic)
    seen, query = [], {"limit": 30}
    while query.get("before", 0) is not None:
        page = rig.http.get("/v1/incidents/1/conversations", params=query).json()
        seen, query["before"] = seen + page["conversations"], page["next_before"]
    assert len(seen) == 75
    assert seen == affected(rig)
    for path, status in ("2", 404), ("1/export?fault=9", 404), ("1/export?where=voice", 400):
        assert rig.http.get(f"/v1/incidents/{path}").status_code == status

    flags = "--database", database_url
    assert f"Fault 0, in {len(seen)} conversations" in invoke("incidents", "list", *flags).stdout
    assert "of affected are channel=voice" in invoke("incidents", "show", 1, *flags).stdout
    assert list(map(json.loads, invoke("incidents", "export", 1, *flags).stdout.splitlines())) == seen


@on_sqlite
def test_cells_stay_text_in_a_spreadsheet(rig, changed):
    rig.run(renamed(changed[:20], "=1+1", metadata={"tenant": "@SUM(A1)", "note": 'a,"b"\nc'}))
    text = rig.http.get("/v1/incidents/1/export?format=csv").text
    row = next(csv.DictReader(io.StringIO(text)))
    assert (row["conversation_id"], row["metadata.tenant"]) == ("'=1+1-19", "'@SUM(A1)")
    assert row["metadata.note"] == 'a,"b"\nc'


def test_it_recovers_and_the_next_one_has_its_own_conversations(rig, clinic, changed):
    rig.run(renamed(changed[:40], "first"))
    rig.run(renamed(clinic.healthy, "well"))
    rig.run(renamed(changed[40:80], "second"))
    first, second = incidents(rig)
    assert (first["ending"], second["ending"]) == ("recovered", None)
    assert first["began_at"] <= first["fired_at"] < first["resolved_at"] < second["fired_at"]
    assert names(affected(rig, 1)) == {f"first-{n}" for n in range(40)}
    assert names(affected(rig, 2)) == {f"second-{n}" for n in range(40)}


@pytest.mark.parametrize("workflow", STARTER_WORKFLOWS)
def test_the_list_of_a_wholly_forked_agent_holds_its_forks_and_little_else(workflow):
    starters = starter_set(workflow)
    reference = build_reference(starters.reference)
    healthy, forks = reference.score(starters.healthy) * 4, reference.score(starters.forked) * 2
    incident, rows = listed(replayed(reference, healthy + forks + healthy * 2))
    found = rows & set(range(len(healthy), len(healthy + forks)))
    assert incident.ending == "recovered"
    assert len(found) >= 0.95 * len(rows)
    assert len(found) >= 0.9 * len(forks)


def test_the_service_ends_the_list_where_the_forks_end(rig, clinic):
    for prefix, own in {"before": clinic.healthy, "fork": clinic.forked, "after": clinic.healthy * 2}.items():
        rig.run(renamed(own, prefix))
    (incident,), rows = incidents(rig), names(affected(rig))
    forks = [name for name in rows if name.startswith("fork")]
    assert (incident["ending"], incident["affected"]) == ("recovered", len(rows))
    assert len(forks) >= 0.95 * max(len(rows), len(clinic.forked))
    assert incident["conversations"] <= 1.1 * len(clinic.forked)
    # It comes before the first fault's onset, and shows only a fault that is found later.
    assert "fork-0" in forks


def test_the_clinic_s_forks_lead_with_what_the_agent_adds(reference, clinic):
    rng, pools = random.Random(0), (clinic.healthy, clinic.forked)
    sent = [c for pool in pools for _ in range(3) for c in rng.sample(pool, 40)]
    done = replayed(reference, reference.score(sent), window=40)
    (incident,) = done.members
    verdicts = [reference.compare(reference.score(clinic.forked))]
    verdicts += [window.verdict for window in done.windows if window.alerting]
    leading = [incident.faults[0].change, *(verdict.changes[0] for verdict in verdicts)]
    assert len(leading) > 2
    assert {(change.kind, change.description) for change in leading} == {
        ("new_step", "the agent says things that the reference does not")
    }


def test_a_request_that_needs_no_look_up_is_not_listed_for_lacking_it():
    reference = build_reference(airline.with_new_bookings(0, 80))
    sent = airline.with_new_bookings(100, 180)
    live = sent[:60] + [airline.unchecked(talk) for talk in sent[60:]]
    incident, rows = listed(replayed(reference, reference.score(live)))
    assert [fault.change.description for fault in incident.faults] == ["the tool get_booking is missing"]
    assert rows == {row for row, talk in enumerate(live) if talk != sent[row]}
    assert len(rows) == 90


@on_sqlite
def test_the_page_and_the_api_say_how_many_rows_are_the_usual_background(new_rig, clinic):
    mixed = renamed(clinic.forked, "fork") + renamed(clinic.healthy * 3, "well")
    (rig := new_rig(window=100)).run(random.Random(0).sample(mixed, len(mixed)))
    changes = rig.http.get("/v1/incidents/1").json()["changes"]
    said = re.findall(
        r"About (\d+) of those listed are the usual background", rig.http.get("/?incident=1").text
    )
    assert said == [str(change["background"]) for change in changes if change["background"]]
    correct = sum(name.startswith("well") for name in names(affected(rig)))
    assert 0 < correct / 2 <= sum(change["background"] for change in changes) <= 2 * correct


def test_the_story_outlasts_the_conversations(new_rig, clinic, changed):
    rig = new_rig(retention_days=1e-9)
    rig.run(renamed(changed[:40], "a", metadata={"tenant": "Lindqvist"}))
    rig.http.delete("/v1/conversations/a-3")
    assert (len(affected(rig)), rig.http.get("/v1/incidents/1").json()["removed"]) == (39, 1)
    assert "Of the 40 affected, 39 can be listed" in rig.http.get("/?incident=1").text
    rig.run(renamed(clinic.healthy, "well"))
    before = incidents(rig)
    rig.sweep()
    assert (incidents(rig), affected(rig)) == (before, [])
    assert "Lindqvist" not in rig.dump()
    page = rig.http.get("/?incident=1").text
    assert all(words in page for words in ("date of birth", "40 conversations", "time of retention"))


def test_accepting_one_version_ends_its_incident_alone(rig, changed):
    for version in "2.0", "2.1":
        rig.run(renamed(changed[:40], version, agent_version=version))
    assert rig.http.post(f"/v1/references/{WORKFLOW}/accept?agent_version=2.0").is_success
    rig.settle()
    assert [(own["agent_version"], own["ending"]) for own in incidents(rig)] == [
        ("2.0", "accepted"),
        ("2.1", None),
    ]
    assert rig.http.post(f"/v1/references/{WORKFLOW}/rollback").is_success
    # Without the date of birth, both versions of the agent are at fault under the first reference.
    assert [(own["ending"], own["affected"]) for own in incidents(rig)] == [(None, 40), (None, 40)]
    assert [rig.metric("drift_alerting", agent_version=version) for version in ("2.0", "2.1")] == [1, 1]


def test_undoing_an_accept_brings_the_incident_back_with_the_conversations_since(rig, changed):
    rig.run(renamed(changed[:40], "a"))
    rig.http.post(f"/v1/references/{WORKFLOW}/accept")
    rig.run(renamed(changed[40:50], "b"))
    rig.http.post(f"/v1/references/{WORKFLOW}/rollback")
    rig.run(renamed(changed[50:55], "c"))
    (incident,) = incidents(rig)
    assert (incident["ending"], incident["affected"], incident["conversations"]) == (None, 55, 55)
    assert "date of birth" in rig.http.get("/").text


@on_sqlite
@pytest.mark.parametrize(
    ("route", "ending"), [("rollback", "rolled_back"), ("versions/2/activate", "reference_changed")]
)
def test_the_ending_is_what_was_done(rig, changed, reference_file, route, ending):
    lenient = to_bytes(build_reference(changed[40:], name=WORKFLOW))
    for file in lenient, reference_file.read_bytes():
        rig.http.post("/v1/references?use=active", content=file)
    rig.run(renamed(changed[:40], "a"))
    # Either way the version's number rises, from 1 to 2.
    assert rig.http.post(f"/v1/references/{WORKFLOW}/{route}").json()["version"] == 2
    assert ([own["ending"] for own in incidents(rig)], rig.metric("drift_alerting")) == ([ending], 0)


@on_sqlite
def test_a_mark_ends_it_and_undoing_the_mark_brings_it_back(rig, changed):
    rig.run(renamed(changed[:40], "a"))
    mark = {"window": rig.windows()[-1]["id"], "rank": 1, "mark": "fine"}
    number = rig.http.post("/v1/feedback/changes", json=mark).json()["id"]
    rig.run(renamed(changed[40:45], "b"))
    assert [(own["ending"], own["affected"]) for own in incidents(rig)] == [("marked_fine", 40)]
    figures = re.search(r'<dl class="figures">.*?</dl>', rig.http.get("/").text, re.DOTALL)[0]
    assert re.findall(r"<b>([\d.]+)</b>", figures) == [
        f"{rig.metric(n):.2f}" for n in ("flowkl", "step_shift")
    ]
    assert (rig.metric("step_shift") < 1 < rig.windows()[-1]["step_shift"], "over" in figures) == (
        True,
        False,
    )
    rig.http.delete(f"/v1/feedback/changes/{number}")
    assert [(own["ending"], own["affected"], own["conversations"]) for own in incidents(rig)] == [
        (None, 45, 45)
    ]


@on_sqlite
def test_a_conversation_has_one_turn_and_one_fault_on_every_surface(rig, clinic, reference_file, tmp_path):
    rig.run(sent := renamed(clinic.forked, "c"))
    shown = {talk.conversation_id: rig.conversation(talk.conversation_id) for talk in sent}
    answers = {name: (own["worst_turn"], own["finding"]) for name, own in shown.items()}
    rows = {row["conversation_id"]: (row["turn"], row["description"]) for row in affected(rig)}
    worst = {
        one["conversation_id"]: (one["turn"], one["finding"]) for w in rig.windows() for one in w["worst"]
    }
    assert len(rows) > 0.9 * len(sent)
    assert rows.items() | worst.items() <= answers.items()
    assert all(shown[name]["incidents"] == [{"id": 1, "affected": len(rows)}] for name in rows)
    checked = invoke(
        "check", write_lines(tmp_path / "log.jsonl", sent), "--reference", reference_file, "--json"
    )
    turns = {one["conversation_id"]: one["turn"] for one in json.loads(checked.stdout)["affected"]}
    assert len(turns) > 10
    assert turns == {name: answers[name][0] for name in turns}


@on_sqlite
def test_every_share_counts_the_conversations_that_show_the_fault(rig, changed, reference_file, tmp_path):
    rig.run(changed[:20])
    change = rig.windows()[-1]["changes"][0]
    assert (change["observed"], change["live_share"]) == (1, 0)
    assert change["expected"] == pytest.approx(1 - change["reference_share"]) == pytest.approx(0.13, abs=0.07)
    assert [rig.metric(f"change_{name}_share", rank="1") for name in ("observed", "live")] == [1, 0]
    usual = f"{change['expected']:.0%}"
    assert re.search(rf'"Reference">{usual}</td>\s*<td[^>]*"Now">100%', rig.http.get("/").text)
    assert f"in 100% of conversations, against {usual} in the reference" in rig.http.get("/?incident=1").text
    checked = invoke(
        "check", write_lines(tmp_path / "log.jsonl", changed[:20]), "--reference", reference_file
    )
    assert f"{usual} -> 100%  {change['description']}" in checked.stdout


@on_sqlite
def test_a_name_reaches_the_incidents_of_earlier_versions(rig, clinic, changed):
    rig.run(renamed(changed[:40], "a") + renamed(clinic.healthy, "well"))
    newer = build_reference(clinic.healthy, name=WORKFLOW)
    rig.http.post("/v1/references?use=active", content=to_bytes(newer))
    (text,) = [step for step in newer.steps if "birth" in step]
    assert text not in incidents(rig)[0]["changes"][0]["description"]
    rig.http.post("/v1/feedback/names", json={"workflow": WORKFLOW, "step": text, "name": "Verify"})
    found = [incidents(rig)[0]["changes"][0], rig.windows()[0]["changes"][0], affected(rig)[0]]
    assert (
        {one["description"] for one in found}
        == {rig.conversation("a-39")["finding"]}
        == {'"Verify" is missing'}
    )


@on_sqlite
def test_it_ends_when_its_version_retires(rig, clinic, changed):
    rig.run(renamed(changed[:20], "a", agent_version="1"))
    with rig.parts.database.write() as connection:
        connection.execute(update(segments).values(last_scored_at=segments.c.last_scored_at - 2 * HOUR))
    rig.settle()
    assert [own["ending"] for own in incidents(rig)] == [None]
    rig.run(renamed(clinic.healthy[:5], "b", agent_version="2"))
    assert [own["ending"] for own in incidents(rig)] == ["retired"]


@on_sqlite
def test_a_second_fault_gets_a_group_of_its_own(new_rig, clinic, changed):
    def chatting(conversation):
        aside = Turn("agent", "By the way, have you heard about our cryptocurrency investment club?")
        return replace(conversation, turns=(*conversation.turns[:4], aside, *conversation.turns[4:]))

    rig = new_rig(window=40)
    rig.run(renamed(changed[:40], "lost"))
    both = zip(
        renamed(changed[40:80], "still"), renamed(map(chatting, clinic.healthy), "aside"), strict=False
    )
    rig.run([conversation for pair in both for conversation in pair])
    groups = [{name.split("-")[0] for name in names(affected(rig, fault=n))} for n in range(2)]
    assert groups == [{"lost", "still"}, {"aside"}]
    assert incidents(rig)[0]["changes"][1]["affected"] >= 36


@on_sqlite
def test_a_conversation_that_is_handed_over_is_judged(new_rig, reference_file, returns_file, clinic):
    rig = new_rig(reference=[reference_file, returns_file])
    events = turn_events(renamed(clinic.healthy[:1], "a"))
    for number, event in enumerate(events):
        event.pop("workflow", None)
        event["agent"] = "triage" if number < 2 else WORKFLOW
    rig.run(events)
    found = rig.conversation("a-0")
    assert (found["status"], found["workflow"], found["handed_to"]) == ("scored", WORKFLOW, [WORKFLOW])
