"""Release 0.3: outages, holds that end, patterns, the monitor's state, rules on values, and events."""

import io
import re
import time
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0007"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON, TEXT = sa.JSON(none_as_null=True), sa.Text()
# Each new table's key, and all of its columns.
CREATED: dict[str, tuple[list[str], dict[str, Any]]] = {
    "outages": (["clock", "ended_at"], {"clock": TEXT, "ended_at": sa.Double, "began_at": sa.Double}),
    "backfills": (["table"], {"table": TEXT, "last_id": sa.BigInteger}),
    "request_records": (
        ["request", "mark"],
        {"request": TEXT, "mark": TEXT, "origin": TEXT, "rejected": sa.Boolean, "received_at": sa.Double},
    ),
}
ADDED: dict[str, dict[str, Any]] = {
    "positions": {"last_read": JSON, "seen_at": sa.Double, "leader_epoch": sa.Integer},
    "installation": {"served_at": sa.Double, "topics_wanted_at": sa.Double},
    "rejects": {"timestamp": sa.Double, "held_since": sa.Double},
    "windows": {"reviewed": JSON, "logged_from": sa.Double, "logged_until": sa.Double, "note": TEXT},
    "alerts": {"state": JSON},
    "scores": {"position": sa.BigInteger},
    "incidents": {"rule": TEXT, "told": TEXT},
    "incident_members": {"checked": ID},
    "rule_tallies": {"state": JSON, "last_not_judged_at": sa.Double},
    "violations": {"detail": TEXT, "mark": TEXT, "definition": TEXT},
    "conversations": {"watch_at": sa.Double, "told": JSON},
    "change_marks": {"pattern": JSON, "window": sa.BigInteger, "agent_version": TEXT},
}
REQUIRED: list[tuple[str, str, Any, Any]] = [
    ("reference_versions", "tools", sa.JSON, "[]"),
    ("rule_checks", "is_final", sa.Boolean, sa.true()),
    ("rule_tallies", "not_judged", sa.BigInteger, "0"),
    ("rule_tallies", "nearest", sa.JSON, "{}"),
    ("violations", "judged", sa.Boolean, sa.true()),
]
DROPPED = {
    "alerts": ("firing", "streak", "fired_at"),
    "incident_members": ("turn",),
    "rule_tallies": ("recent",),
    "change_marks": ("change",),
}
INDEXED = [
    ("rejects", "held_since"),
    ("request_records", "mark"),
    ("request_records", "received_at"),
    ("incident_members", "checked"),
    ("scores", "segment", "position"),
    ("conversations", "status", "clock", "watch_at"),
    ("outbox", "destination", "id"),
]
MARKERS = {-1: "a new step", -2: "a rare step", -3: "the start", -4: "the end"}
KINDS = {"vanished": "missing", "repeats": "repeated", "new_step": "appeared"}
Json = dict[str, Any]


def upgrade() -> None:
    _add()
    _fill()
    _rewrite("events", lambda row: row.body and {"body": _event(row.body)}, rows_per_read=100)
    _rewrite("reference_versions", lambda row: row.file and {"tools": _tools(row.file)}, rows_per_read=1)
    _rewrite_monitoring()
    _alter()
    for table, *columns in INDEXED:
        op.create_index("_".join(["ix", table, *columns]), table, columns)


def _add() -> None:
    for table, (key, columns) in CREATED.items():
        required = (sa.Column(name, kind, nullable=False) for name, kind in columns.items())
        op.create_table(table, *required, sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"))
    for table, columns in ADDED.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    for table, name, kind, default in REQUIRED:
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))
    conversation = sa.ForeignKey("conversations.id", name="fk_outbox_conversation", ondelete="CASCADE")
    op.create_table(
        "outbox",
        sa.Column("id", ID),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("conversation", ID, conversation, index=True),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.Column("detail", sa.JSON(none_as_null=True)),
        sa.Column("arrived_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("next_at", sa.Double(), nullable=False, server_default="0", index=True),
        sa.PrimaryKeyConstraint("id", name="pk_outbox"),
        # A new event must not take the id of one that was deleted while it was under way.
        sqlite_autoincrement=True,
    )


def _fill() -> None:
    # Earlier releases gave no sign of life, so the upgrade's outage counts from the last trace of their work.
    latest = "SELECT max(last_event_at) FROM conversations WHERE status = 'open' AND clock = 'database'"
    op.execute(f"UPDATE installation SET served_at = ({latest}), topics_wanted_at = {time.time()}")
    op.execute("UPDATE positions SET seen_at = read_until WHERE subscribed AND read_until > 0")
    # From now, or the upgrade would end every older hold at once.
    holding = "received_at IS NOT NULL AND conversation_id IS NOT NULL"
    op.execute(f"UPDATE rejects SET held_since = {time.time()} WHERE {holding}")
    op.execute(
        "UPDATE violations SET definition = (SELECT t.definition FROM rule_tallies t WHERE "
        "t.workflow = violations.workflow AND t.agent_version = violations.agent_version "
        "AND t.rule = violations.rule)"
    )
    # An upgrade publishes no history.
    op.execute("UPDATE incidents SET told = CASE WHEN resolved_at IS NULL THEN 'opened' ELSE 'resolved' END")
    # With no upper bound, so that every row is masked again.
    for table in ("reference_versions", "rejects", "conversations"):
        op.execute(f"INSERT INTO backfills SELECT '{table}', {2**62} FROM {table} LIMIT 1")


def _rewrite_monitoring() -> None:
    steps, workflows = {}, dict[str, list[Json]]()
    for row in _rows("reference_versions", "id", "workflow", "steps", "tools"):
        own = enumerate(zip(row.steps, row.tools, strict=True))
        steps[row.id] = [{"text": text, "is_tool": is_tool, "number": n} for n, (text, is_tool) in own]
        workflows[row.workflow] = [*steps[row.id], *workflows.get(row.workflow, ())]
    segments = {row.id: steps[row.reference] for row in _rows("segments", "id", "reference")}
    _rewrite("windows", lambda row: _window(row, segments[row.segment]))
    logged = {row.segment: row.logged_until for row in _rows("windows", "segment", "logged_until")}
    _rewrite("alerts", lambda row: {"state": _state(row, logged.get(row.segment, 0))})
    _rewrite("scores", lambda row: _score(row.score))
    _rewrite("incidents", lambda row: {"faults": [_fault(f, steps[f["reference"]]) for f in row.faults]})
    _rewrite("change_marks", lambda row: _mark(row.change, workflows[row.workflow]))
    tallies = _table("rule_tallies")
    for workflow, version, rule, recent in _rows(tallies.name, "workflow", "agent_version", "rule", "recent"):
        tally = tallies.update().filter_by(workflow=workflow, agent_version=version, rule=rule)
        op.execute(tally.values(state={"recent": recent}))


def _alter() -> None:
    # SQLite alters a table by replacing it, and dropping the incidents would delete their members.
    op.execute("CREATE TABLE members_aside AS SELECT * FROM incident_members")
    op.execute("DELETE FROM incident_members")
    with op.batch_alter_table("incidents", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.alter_column("reference", nullable=True)
    op.execute("INSERT INTO incident_members SELECT * FROM members_aside")
    op.drop_table("members_aside")
    for name, columns in DROPPED.items():
        for column in columns:
            op.execute(f'ALTER TABLE {name} DROP COLUMN "{column}"')
    with op.batch_alter_table("alerts") as table:
        table.alter_column("last_window", nullable=True)
    with op.batch_alter_table("incident_members") as table:
        table.alter_column("score", nullable=True)
        key = "fk_incident_members_checked"
        table.create_foreign_key(key, "conversations", ["checked"], ["id"], ondelete="CASCADE")


def _table(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind(), resolve_fks=False)


def _rows(name: str, *columns: str) -> Any:
    table = _table(name)
    return op.get_bind().execute(sa.select(*table.c[columns]).order_by(*table.primary_key)).all()


def _rewrite(name: str, change: Callable[[Any], Json | None], rows_per_read: int = 1_000) -> None:
    table, connection, last = _table(name), op.get_bind(), -1
    (key,) = table.primary_key
    query = table.select().order_by(key).limit(rows_per_read)
    while rows := connection.execute(query.where(key > last)).all():
        last = getattr(rows[-1], key.name)
        if changed := [new | {"own": getattr(row, key.name)} for row in rows if (new := change(row))]:
            connection.execute(table.update().where(key == sa.bindparam("own")), changed)


def _event(body: Json) -> Json:
    """Release 0.2 hid its new fields in `coarse_time`, and a turn was a pair."""
    hidden = body["coarse_time"] if isinstance(body.get("coarse_time"), dict) else {}
    plain = body | hidden
    for name in body.keys() & {"turns", "history"}:
        details, turns = hidden.get(name, {}), enumerate(body[name])
        plain[name] = [{"role": role, "text": text, **details.get(str(n), {})} for n, (role, text) in turns]
    return plain


def _tools(file: bytes) -> Any:
    return np.load(io.BytesIO(zipfile.ZipFile(io.BytesIO(file)).read("arrays/steps.is_tool.npy"))).tolist()


def _state(alert: Any, logged: float) -> Json:
    return {"firing": alert.firing, "streak": alert.streak, "fired_at": alert.fired_at, "logged_at": logged}


def _score(score: Json) -> Json | None:
    keys = ("kind", "turn", "step", "weight", "after")
    findings = [dict(zip(keys, finding, strict=True)) for finding in score.get("findings", ())]
    return {"score": score | {"findings": findings}} if findings else None


def _window(row: Any, steps: list[Json]) -> Json:
    verdict = dict(row.verdict)
    reviewed, _ = verdict.pop("reviewed", None), verdict.pop("affected", None)
    moved = {"logged_from": row.started_at, "logged_until": row.ended_at, "note": None}
    moved = {name: verdict.pop(name, default) for name, default in moved.items()}
    for name, own in ("verdict", verdict), ("reviewed", reviewed and verdict | reviewed):
        moved[name] = own and own | {"changes": [_change(change, steps) for change in own["changes"]]}
    return moved


def _fault(fault: Json, steps: list[Json]) -> Json:
    return {"change": _change(fault["change"], steps), "affected": fault["affected"]}


def _change(change: Json, steps: list[Json]) -> Json:
    expected, observed = change["reference_share"], change["live_share"]
    if change["kind"] == "vanished":
        expected, observed = 1 - expected, 1 - observed
    kind = change.get("finding") or KINDS.get(change["kind"], change["kind"])
    return {"pattern": _pattern(kind, change, steps), "expected": expected, "observed": observed}


def _mark(change: Json, steps: list[Json]) -> Json:
    kind = change["cause"] or KINDS.get(change["kind"], change["kind"])
    where = {key: change[key] for key in ("window", "agent_version")}
    return {"pattern": _pattern(kind, change, steps), **where}


def _pattern(kind: object, change: Json, steps: list[Json]) -> Json:
    """The description becomes a template, so that it reads as it did and names reach it."""

    def step(given: Any) -> Json:
        if isinstance(given, dict):
            return given | {"number": 0}
        # Retention may have removed the version's steps.
        unknown = {"text": MARKERS.get(given, f"step {given}"), "is_tool": False, "number": given}
        return steps[given] if 0 <= given < len(steps) else unknown

    own, words = None if change["step"] is None else step(change["step"]), _escaped(change["description"])
    after = [] if change["after"] is None else [step(change["after"])]
    others = [other for other in steps if after and f"{_label(after[0])} or {_label(other)} " in f"{words} "]
    after += others[:1]
    for name, label in ("after", " or ".join(map(_label, after))), ("step", own and _label(own)):
        words = re.sub(rf"(?<!\S){re.escape(label)}(?!\S)", f"{{{name}}}", words) if label else words
    return {"kind": kind, "step": own, "after": after, "words": words}


def _label(step: Json) -> str:
    form = "{}" if step["number"] < 0 else "the tool {}" if step["is_tool"] else '"{}"'
    return _escaped(form.format(step["text"]))


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
