"""The score stage, on both databases."""

import pytest
from sqlalchemy import update

import offscript
from offscript.pipeline import batch
from offscript.store import leases, schema
from offscript.store.database import CONVERSATIONS
from offscript_consumers.errors import Unavailable
from tests.support.traffic import renamed, turn_events


@pytest.fixture
def while_embedding(monkeypatch):
    """Run something once, in the middle of the next scoring."""

    def arrange(action):
        def embed(*arguments):
            monkeypatch.undo()
            action()
            return batch.embed(*arguments)

        monkeypatch.setattr(batch, "embed", embed)

    return arrange


class Killed(BaseException):
    """Nothing in the service catches this."""


def expire_leases(rig):
    with rig.parts.database.write(CONVERSATIONS) as connection:
        connection.execute(update(schema.conversations).values(leased_until=0))


def fail_to_score(rig, error, *, times):
    for _ in range(times):
        with pytest.raises(error):
            rig.settle()
        expire_leases(rig)


def test_the_service_gives_the_library_s_scores(rig, reference, clinic):
    rig.run(turn_events(renamed(clinic.forked[:8], "c"))[::-1])
    for number, expected in enumerate(reference.score(clinic.forked[:8])):
        stored = rig.conversation(f"c-{number}")
        assert (stored["surprise"], stored["off_track_turn"]) == (expected.surprise, expected.off_track_turn)
        assert (stored["steps"], stored["reference_version"]) == (list(expected.steps), 1)


def test_a_turn_that_arrives_during_scoring_is_not_lost(rig, clinic, while_embedding):
    events = turn_events(renamed(clinic.healthy[:1], "c"))
    rig.post(events[1:])
    while_embedding(lambda: rig.post(events[:1]))
    rig.parts.scorer.step()
    assert "surprise" not in rig.conversation("c-0")
    rig.settle()
    assert rig.texts("c-0") == [event["text"] for event in events]
    assert len(rig.rows(schema.scores)) == 1


def test_a_lease_excludes_others_until_it_expires_and_then_only_one_score_counts(
    new_rig, clinic, while_embedding
):
    slow, other = new_rig(), new_rig()
    slow.post(renamed(clinic.healthy[:3], "c"))

    def take_over():
        assert not other.parts.scorer.step()
        expire_leases(other)
        assert other.parts.scorer.step()

    while_embedding(take_over)
    slow.settle()
    assert [rig.metric("conversations_scored_total") for rig in (slow, other)] == [0, 3]
    assert len(slow.rows(schema.scores)) == 3


def test_a_conversation_that_makes_scoring_raise_is_set_aside(rig, clinic, monkeypatch):
    real = batch.embed
    monkeypatch.setattr(
        batch,
        "embed",
        lambda cs, *rest: 1 / 0 if any(c.conversation_id == "c-1" for c in cs) else real(cs, *rest),
    )
    rig.run(renamed(clinic.healthy[:3], "c"))
    assert [rig.conversation(f"c-{n}")["status"] for n in range(3)] == ["scored", "failed", "scored"]
    assert rig.metric("records_rejected_total", reason="scoring_failed") == 1


def test_a_conversation_that_kills_the_process_is_set_aside_and_no_other(rig, clinic, monkeypatch):
    def events_of(connection, numbers, real=leases.events_of):
        found = real(connection, numbers)
        if any(events[0].conversation_id == "c-1" for events in found.values()):
            raise Killed
        return found

    rig.post(renamed(clinic.healthy[:4], "c"))
    with monkeypatch.context() as patch:
        patch.setattr(leases, "events_of", events_of)
        fail_to_score(rig, Killed, times=5)
        rig.settle()
    statuses = [rig.conversation(f"c-{n}")["status"] for n in range(4)]
    assert statuses == ["scored", "failed", "scored", "scored"]
    (reject,) = rig.http.get("/v1/rejects").json()["rejects"]
    assert (reject["reason"], reject["source"]) == ("scoring_failed", "conversation c-1")
    assert reject["detail"] == "the process died, or the database gave up, 5 times while scoring it"
    rig.http.delete("/v1/conversations/c-1")
    assert not rig.rows(schema.rejects)


def test_no_number_of_outages_sets_a_conversation_aside(rig, clinic, monkeypatch):
    def away(*_):
        raise Unavailable("The database is away.")

    rig.post(renamed(clinic.healthy[:1], "c"))
    with monkeypatch.context() as patch:
        patch.setattr(leases, "release", away)
        fail_to_score(rig, Unavailable, times=8)
    rig.settle()
    assert rig.conversation("c-0")["status"] == "scored"


def test_conversations_find_their_reference_by_name_only(new_rig, clinic, reference_file, returns_file):
    def judged_by(rig, name, **labels):
        rig.run(renamed(clinic.healthy[:1], name, **{"workflow": None, **labels}))
        found = rig.conversation(f"{name}-0")
        return found["workflow"] if found["status"] == "scored" else None

    one = new_rig()
    assert judged_by(one, "a") == "clinic_appointment"
    assert judged_by(one, "b", workflow="order_return") is None
    assert one.metric("conversations_unmatched_total") == 1

    two = new_rig(reference=[reference_file, returns_file])
    assert judged_by(two, "c") is None
    assert judged_by(two, "d", agent="order_return") == "order_return"
    assert two.conversation("b-0")["status"] == "scored"
    assert judged_by(new_rig(default_workflow="order_return"), "e") == "order_return"


def test_a_new_reference_closes_open_windows_and_an_old_file_does_not_undo_it(new_rig, clinic, tmp_path):
    new_rig().run(renamed(clinic.healthy[:5], "c"))
    newer = offscript.build_reference(clinic.reference[:40], name="clinic_appointment")
    offscript.save_reference(newer, tmp_path / "newer")
    new_rig(reference=[tmp_path / "newer"])
    restarted = new_rig()
    restarted.run(renamed(clinic.healthy[:1], "d"))
    listed = restarted.http.get("/v1/references").json()["references"]
    assert [(r["version"], r["active"]) for r in listed] == [(1, False), (2, True)]
    assert [(w["reference_version"], w["conversations"]) for w in restarted.windows()] == [(1, 5)]
    assert restarted.conversation("d-0")["reference_version"] == 2


def test_agent_versions_as_labels_are_bounded(new_rig, clinic):
    rig = new_rig(max_agent_versions=2)
    for number in range(5):
        rig.run(renamed(clinic.healthy[:1], f"c{number}", agent_version=f"v{number}"))
    assert {row.agent_version: row.scored for row in rig.rows(schema.segments)} == {
        "v0": 1,
        "v1": 1,
        "other": 3,
    }
