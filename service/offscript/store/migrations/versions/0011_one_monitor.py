"""Patterns in place of descriptions, the monitor's state, and incidents of declared rules."""

import io
import re
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON(none_as_null=True)
ADDED: dict[str, dict[str, Any]] = {
    "windows": {"reviewed": JSON, "logged_from": sa.Double, "logged_until": sa.Double, "note": sa.Text},
    "alerts": {"state": JSON},
    "scores": {"position": sa.BigInteger},
    "incidents": {"rule": sa.Text},
    "incident_members": {"checked": ID},
    "rule_tallies": {"state": JSON},
    "change_marks": {"pattern": JSON, "window": sa.BigInteger, "agent_version": sa.Text},
}
DROPPED = {
    "alerts": ("firing", "streak", "fired_at"),
    "incident_members": ("turn",),
    "rule_tallies": ("recent",),
    "change_marks": ("change",),
}
MARKERS = {-1: "a new step", -2: "a rare step", -3: "the start", -4: "the end"}
KINDS = {"vanished": "missing", "repeats": "repeated", "new_step": "appeared"}
Json = dict[str, Any]


def upgrade() -> None:
    op.add_column("reference_versions", sa.Column("tools", sa.JSON(), nullable=False, server_default="[]"))
    for table, columns in ADDED.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    _rewrite("reference_versions", lambda row: {"tools": _tools(row.file)}, rows_per_read=1)
    steps, workflows = {}, dict[str, list[Json]]()
    for row in _rows("reference_versions", "id", "workflow", "steps", "tools"):
        own = enumerate(zip(row.steps, row.tools, strict=True))
        steps[row.id] = [{"text": text, "is_tool": is_tool, "number": n} for n, (text, is_tool) in own]
        workflows[row.workflow] = [*steps[row.id], *workflows.get(row.workflow, ())]
    segments = {row.id: steps[row.reference] for row in _rows("segments", "id", "reference")}
    _rewrite("windows", lambda row: _window(row, segments[row.segment]))
    logged = {row.segment: row.logged_until for row in _rows("windows", "segment", "logged_until")}
    _rewrite("alerts", lambda row: {"state": _state(row) | {"logged_at": logged.get(row.segment, 0)}})
    _rewrite("scores", lambda row: _score(row.score))
    _rewrite("incidents", lambda row: {"faults": [_fault(f, steps[f["reference"]]) for f in row.faults]})
    _rewrite("change_marks", lambda row: _mark(row.change, workflows[row.workflow]))
    for row in _rows("rule_tallies", "workflow", "agent_version", "rule", "recent"):
        tally = _table("rule_tallies").update().filter_by(workflow=row[0], agent_version=row[1], rule=row[2])
        op.execute(tally.values(state={"recent": row.recent}))
    _alter()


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
        table.create_foreign_key(
            "fk_incident_members_checked", "conversations", ["checked"], ["id"], ondelete="CASCADE"
        )
    op.create_index("ix_incident_members_checked", "incident_members", ["checked"])
    op.create_index("ix_scores_segment_position", "scores", ["segment", "position"])


def _table(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind(), resolve_fks=False)


def _rows(name: str, *columns: str) -> Any:
    table = _table(name)
    return op.get_bind().execute(sa.select(*table.c[columns]).order_by(*table.primary_key)).all()


def _rewrite(name: str, change: Callable[[Any], Json | None], rows_per_read: int = 1_000) -> None:
    table, connection, last = _table(name), op.get_bind(), -1
    (key,) = table.primary_key
    while rows := connection.execute(
        table.select().where(key > last).order_by(key).limit(rows_per_read)
    ).all():
        last = getattr(rows[-1], key.name)
        if changed := [new | {"own": getattr(row, key.name)} for row in rows if (new := change(row))]:
            connection.execute(table.update().where(key == sa.bindparam("own")), changed)


def _tools(file: bytes | None) -> Any:
    if file is None:
        return []
    return np.load(io.BytesIO(zipfile.ZipFile(io.BytesIO(file)).read("arrays/steps.is_tool.npy"))).tolist()


def _state(alert: Any) -> Json:
    return {"firing": bool(alert.firing), "streak": alert.streak, "fired_at": alert.fired_at}


def _score(score: Json) -> Json | None:
    keys = ("kind", "turn", "step", "weight", "after")
    findings = [dict(zip(keys, finding, strict=True)) for finding in score.get("findings", ())]
    return {"score": score | {"findings": findings}} if findings else None


def _window(row: Any, steps: list[Json]) -> Json:
    verdict = dict(row.verdict)
    reviewed, _ = verdict.pop("reviewed", None), verdict.pop("affected", None)
    moved = {"logged_from": row.started_at, "logged_until": row.ended_at, "note": None}
    moved = {name: verdict.pop(name, default) for name, default in moved.items()}
    verdicts = {"verdict": verdict, "reviewed": reviewed and verdict | reviewed}
    return moved | {
        n: own and own | {"changes": [_change(c, steps) for c in own["changes"]]}
        for n, own in verdicts.items()
    }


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
    return {
        "pattern": _pattern(kind, change, steps),
        **{key: change[key] for key in ("window", "agent_version")},
    }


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
    after += [other for other in steps if after and f"{_label(after[0])} or {_label(other)} " in f"{words} "][
        :1
    ]
    for name, label in ("after", " or ".join(map(_label, after))), ("step", own and _label(own)):
        words = re.sub(rf"(?<!\S){re.escape(label)}(?!\S)", f"{{{name}}}", words) if label else words
    return {"kind": kind, "step": own, "after": after, "words": words}


def _label(step: Json) -> str:
    form = "{}" if step["number"] < 0 else "the tool {}" if step["is_tool"] else '"{}"'
    return _escaped(form.format(step["text"]))


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
