"""Store the names of steps, the marks on changes, and what finds them again. Write under FEEDBACK."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, delete, insert, select, union, update

from offscript import detector
from offscript.store.database import now
from offscript.store.marks import Mark
from offscript.store.schema import change_marks, reference_versions, step_matches, step_names
from offscript_consumers.errors import NotFound


def add_mark(connection: Connection, workflow: str, change: Mapping[str, Any], mark: Mark, note: str) -> int:
    row = {"workflow": workflow, "change": change, "mark": mark, "note": note, "marked_at": now(connection)}
    return int(connection.execute(insert(change_marks).values(row).returning(change_marks.c.id)).scalar_one())


def workflow_of_mark(connection: Connection, number: int) -> str:
    if (
        found := connection.scalar(select(change_marks.c.workflow).where(change_marks.c.id == number))
    ) is None:
        raise NotFound("No mark on a change has this id.")
    return str(found)


def remove_mark(connection: Connection, number: int) -> None:
    connection.execute(delete(change_marks).where(change_marks.c.id == number))


def add_name(connection: Connection, workflow: str, text: str, name: str, *, is_tool: bool) -> int:
    row = {"workflow": workflow, "text": text, "is_tool": is_tool, "name": name, "named_at": now(connection)}
    return int(connection.execute(insert(step_names).values(row).returning(step_names.c.id)).scalar_one())


def change_name(connection: Connection, number: int, name: str) -> None:
    own = update(step_names).where(step_names.c.id == number)
    connection.execute(own.values(name=name, named_at=now(connection)))


def remove_name(connection: Connection, number: int) -> None:
    if not connection.execute(delete(step_names).where(step_names.c.id == number)).rowcount:
        raise NotFound("No name of a step has this id.")


def versions_with_feedback(connection: Connection) -> list[int]:
    """Those in use, and fitted by this detector."""
    versions, workflows = (
        reference_versions.c,
        union(select(step_names.c.workflow), select(change_marks.c.workflow)),
    )
    query = select(versions.id).where(versions.active | versions.shadow, versions.format == detector.VERSION)
    return list(connection.scalars(query.where(versions.workflow.in_(workflows))))


def siblings_of(connection: Connection, workflow: str, text: str) -> list[str]:
    """The other steps of the latest version that has this one."""
    query = select(reference_versions.c.steps).where(reference_versions.c.workflow == workflow)
    versions = connection.scalars(query.order_by(reference_versions.c.version.desc())).all()
    return next(([step for step in steps if step != text] for steps in versions if text in steps), [])


def add_matches(connection: Connection, reference: int, matches: Mapping[str, int | None]) -> None:
    """Two copies may both add one, and then agree."""
    rows = [{"reference": reference, "text": text, "step": step} for text, step in matches.items()]
    connection.execute(insert(step_matches), rows)
