"""Alerts and incidents when something else happens meanwhile: an edit, a deletion, a hold or retention."""

import pytest

from offscript.pipeline.check import RuleChecker
from offscript.references.building import build_reference, to_bytes
from offscript.store import browsing, deletions
from offscript.store.database import CONVERSATIONS
from offscript.store.queries import now
from tests.support.traffic import renamed

NO_WIPE = "[{name: guard, step: wipe, never: true}]"
NO_DROP = "[{name: guard, step: drop, never: true}]"


def calling(name, tool, role="tool_call"):
    turns = [("user", "Hello"), ("tool_call", "login"), (role, tool), ("agent", "Done")]
    return [
        {"conversation_id": name, "role": role, "text": text, "timestamp": 1_770_000_000 + n}
        for n, (role, text) in enumerate(turns)
    ]


def incidents(rig):
    return [(one["ending"], one["affected"]) for one in rig.http.get("/v1/incidents").json()["incidents"]]


@pytest.fixture
def new_checker(new_rig):
    def create():
        rig = new_rig(reference=[], idle_seconds=0)
        rig.http.post("/v1/rules", content=NO_WIPE)
        return rig

    return create


def test_a_batch_that_was_checked_before_an_edit_is_checked_again(new_checker, monkeypatch):
    slow, other, check = new_checker(), new_checker(), RuleChecker.check

    def overtaken(*arguments):
        found = check(*arguments)
        monkeypatch.undo()
        other.http.post("/v1/rules", content=NO_DROP)
        other.run(calling("dropped", "drop"))
        return found

    monkeypatch.setattr(RuleChecker, "check", overtaken)
    slow.run(calling("wiped", "wipe"))
    assert (incidents(slow), slow.conversation("wiped")["violations"]) == ([(None, 1)], [])


def test_a_violation_that_only_a_resent_turn_shows_opens_an_incident_that_lists_it(new_checker):
    (rig := new_checker()).run(calling("c", "wipe", role="action?"))
    assert (rig.conversation("c")["status"], incidents(rig)) == ("held", [])
    rig.run(calling("c", "wipe")[2:3])
    assert (incidents(rig), rig.metric("rule_alerting")) == ([(None, 1)], 1)


def test_an_incident_ends_when_retention_forgets_its_agent_version(rig, changed):
    rig.run(renamed(changed[:20], "a"))
    with rig.parts.database.write(CONVERSATIONS) as connection:
        deletions.expire(connection, before=0, deletions_before=0)
    assert incidents(rig) == [(None, 20)]
    with rig.parts.database.write(CONVERSATIONS) as connection:
        deletions.expire(connection, before=now(connection), deletions_before=0)
    assert incidents(rig) == [("retired", 20)]


def test_an_activation_survives_a_deletion_during_its_retest(rig, clinic, changed, monkeypatch):
    rig.run(renamed(changed[:20], "a"))
    with_scores = browsing.with_scores

    def deleting(connection, ids):
        monkeypatch.undo()
        # As PostgreSQL shows another copy's deletion between two queries.
        deletions.delete_conversation(connection, "a-3")
        return with_scores(connection, ids)

    file = to_bytes(build_reference(clinic.healthy, name="clinic_appointment"))
    monkeypatch.setattr(browsing, "with_scores", deleting)
    assert rig.http.post("/v1/references?use=active", content=file).status_code == 201
    assert (browsing.with_scores, incidents(rig)) == (with_scores, [(None, 20)])
