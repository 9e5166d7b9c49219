"""One input, or one reference, stops nothing else."""

import pytest
from google.rpc.status_pb2 import Status
from sqlalchemy import text

from offscript import OffscriptError
from offscript.pipeline import batch
from offscript.store import catalog, schema
from offscript.store.database import CONVERSATIONS, Overtaxed
from offscript.store.leases import LAST_ATTEMPT
from offscript_consumers import limits
from tests.support.rig import on_sqlite
from tests.support.samples import read
from tests.support.traffic import renamed

CLINIC = "/v1/references/clinic_appointment"
PROTOBUF, JSON = ({"content-type": f"application/{kind}"} for kind in ("x-protobuf", "json"))


def test_a_record_with_thousands_of_rejects_is_stored_and_one_with_more_is_refused_whole(rig):
    turns = [{"conversation_id": f"c-{n}", "role": f"role {n}", "text": "Hi"} for n in range(14_000)]
    assert len(rig.deliver(0, [{"data": turns}]).new_rejects) == 14_000
    (refusal,) = rig.deliver(0, [{"data": [{}] * (limits.RECORD_REJECTS + 1)}], first_offset=1).rejects
    assert refusal.reason == "too_large"


@on_sqlite
def test_a_request_is_bounded_by_its_records_as_by_its_bytes(rig):
    assert rig.http.post("/v1/events", content=b"{}\n" * 5_000_000).status_code == 413
    assert rig.rows(schema.rejects) == []
    answer = rig.http.post("/v1/traces", content=b"[" + b"{}," * 5_000_000 + b"{}]", headers=JSON)
    assert "objects and lists" in answer.json()["message"]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_conversation_that_the_database_never_takes_is_set_aside(rig, clinic):
    with rig.parts.database.write(CONVERSATIONS) as connection:
        raising = "BEGIN RAISE 'too large' USING ERRCODE = 'program_limit_exceeded'; END"
        connection.execute(
            text(f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ {raising} $$")
        )
        when = "FOR EACH ROW WHEN (NEW.conversation = 2) EXECUTE FUNCTION refuse()"
        connection.execute(text(f"CREATE TRIGGER refusing AFTER INSERT ON scores {when}"))
    rig.post(renamed(clinic.healthy[:3], "c"))
    for _ in range(LAST_ATTEMPT):
        with pytest.raises(Overtaxed):
            rig.settle()
    rig.settle()
    assert [rig.conversation(f"c-{n}")["status"] for n in range(3)] == ["scored", "failed", "scored"]


@on_sqlite
def test_a_conversation_that_cannot_be_assembled_is_set_aside(rig, clinic, monkeypatch):
    real = batch.assemble
    monkeypatch.setattr(batch, "assemble", lambda own: 1 / 0 if own[0].names == ("c-1",) else real(own))
    rig.run(renamed(clinic.healthy[:2], "c"))
    assert [rig.conversation(f"c-{n}")["status"] for n in range(2)] == ["scored", "failed"]


@on_sqlite
@pytest.mark.parametrize("is_retired", [True, False])
def test_a_reference_whose_encoder_is_gone_holds_up_no_other(
    new_rig, clinic, reference_file, returns_file, monkeypatch, is_retired
):
    rig = new_rig(reference=[reference_file, returns_file])
    other = new_rig(reference=[])
    rig.post(renamed(clinic.healthy[:20], "c", workflow="clinic_appointment"))
    rig.parts.score()
    if is_retired:
        rig.parts.versions.rebuild("clinic_appointment")
    del other.parts.catalog._loaded[1]

    def gone(*_):
        raise OffscriptError("The encoder is gone.")

    monkeypatch.setattr(catalog, "restore", gone)
    rig.post(renamed(clinic.healthy[:20], "r", workflow="order_return"))
    if not is_retired:
        rig.post(renamed(clinic.healthy[:1], "waits", workflow="clinic_appointment"))
        with pytest.raises(OffscriptError, match="gone"):
            other.parts.score()
    other.parts.score()
    assert other.parts.judge.step()
    notes = {window["workflow"]: window["note"] for window in rig.windows()}
    assert notes.pop("order_return") is None
    assert ["retired" in note for note in notes.values()] == [True] * is_retired


def test_no_window_mixes_a_candidate_s_scores_with_those_that_it_makes_once_active(rig, clinic):
    rig.parts.versions.learn("clinic_appointment", clinic.reference[:40], "shadow", "a test")
    rig.run(renamed(clinic.healthy[:12], "before"))
    rig.http.post(f"{CLINIC}/versions/2/activate")
    rig.run(renamed(clinic.healthy[12:32], "after"))
    kinds = {(score.window, score.shadow) for score in rig.rows(schema.scores)}
    assert kinds == {(window.id, window.shadow) for window in rig.rows(schema.windows)}


@on_sqlite
def test_the_otlp_routes_answer_as_exporters_expect(new_rig, clinic):
    rig = new_rig(max_backlog_conversations=1)
    for body, headers in ((b"", PROTOBUF), (b"\n\x00", PROTOBUF), (b"{}", JSON)):
        assert rig.http.post("/v1/traces", content=body, headers=headers).status_code == 200
    refused = rig.http.post("/v1/logs", content=b"\xff\xff", headers=PROTOBUF)
    assert (refused.status_code, refused.headers["content-type"]) == (400, PROTOBUF["content-type"])
    assert "could be read" in Status.FromString(refused.content).message
    rig.post(clinic.healthy[:1])
    behind = rig.http.post("/v1/traces", content=b"{}", headers=JSON)
    assert (behind.status_code, behind.headers["Retry-After"], behind.json()["code"]) == (503, "5", 14)
    locked = new_rig(ingest_token="secret").http.post("/v1/traces", content=b"", headers=PROTOBUF)
    assert (locked.status_code, Status.FromString(locked.content).code) == (401, 16)


@on_sqlite
def test_an_id_that_is_made_from_content_differs_between_installations(rig):
    record = {"turns": [{"role": "user", "text": "My PIN is 1234"}], "timestamp": 1}
    rig.post([record])
    (alias,) = rig.rows(schema.aliases)
    (unkeyed,) = read([record])[0]
    assert alias.name.startswith("unnamed-")
    assert alias.name != unkeyed.conversation_id
    assert rig.post([record]).json()["duplicates"] == 1
