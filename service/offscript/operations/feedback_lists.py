"""Feedback as lists, and as files."""

from typing import Any

from sqlalchemy import Connection

from offscript.exports import Format, csv_line, iso_time, json_lines
from offscript.store import marks, references
from offscript.store.version_feedback import VersionFeedback, feedback_on

Rows = list[dict[str, Any]]

COLUMNS = ("type", "workflow", "agent_version", "conversation_id", "description", "mark", "note", "marked_at")


def listed(connection: Connection, workflow: str | None, limit: int | None = None) -> dict[str, Rows]:
    """`limit` bounds the conversations, of which the newest marks come first."""
    found: dict[str, Rows] = {
        "conversations": marks.listed(connection, workflow, limit),
        "changes": [],
        "names": [],
    }
    for name, active in references.in_use(connection).active.items():
        if workflow in (None, name):
            feedback = feedback_on(connection, active)
            found["changes"] += changes_of(feedback)
            found["names"] += [
                {**row._asdict(), "step": feedback.step_of(row.text)} for row in feedback.names
            ]
    return found


def changes_of(feedback: VersionFeedback) -> Rows:
    return [
        {
            "id": row.id,
            "workflow": row.workflow,
            **{key: row.change[key] for key in ("agent_version", "window", "kind")},
            "description": feedback.worded(
                row.change["description"], [row.change["step"], row.change["after"]]
            ),
            "mark": row.mark,
            "note": row.note,
            "marked_at": row.marked_at,
            "silences": row.mark == "fine" and feedback.excuse_of(row) is not None,
        }
        for row in reversed(feedback.marks)
    ]


def steps_of(connection: Connection, workflow: str) -> Rows:
    """Of the active version."""
    feedback = feedback_on(connection, references.find(connection, workflow).id)
    given = {step: {"id": row.id, "name": row.name} for step, row in feedback.given.items()}
    return [
        {"step": step, "text": text, **given.get(step, {"id": None, "name": None})}
        for step, text in enumerate(feedback.texts)
    ]


def exported(connection: Connection, workflow: str | None, form: Format) -> str:
    """One line for each mark."""
    found = listed(connection, workflow)
    rows = [{"type": kind, **row} for kind in ("change", "conversation") for row in found[f"{kind}s"]]
    if form == "jsonl":
        return "".join(json_lines(rows))
    timed = [row | {"marked_at": iso_time(row["marked_at"])} for row in rows]
    return "".join(map(csv_line, [COLUMNS, *([row.get(column) for column in COLUMNS] for row in timed)]))
