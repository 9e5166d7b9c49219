"""Store a reference's file without a deleted conversation, and rename its steps wherever they are quoted."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Text, cast, select, update

from offscript.store.schema import change_marks, incidents, step_matches, step_names, windows
from offscript.store.schema import reference_versions as versions

_QUOTING = (versions.c.steps, windows.c.verdict, incidents.c.faults, change_marks.c.change)


def store(connection: Connection, reference: int, file: bytes, renamed: Mapping[str, str]) -> None:
    """The row keeps its hash, so a restart with the original file does not bring the text back."""
    own = update(versions).where(versions.c.id == reference)
    connection.execute(own.values(file=file, redactions=versions.c.redactions + 1))
    for old, new in renamed.items():
        for table in (step_names, step_matches):
            connection.execute(update(table).where(table.c.text == old).values(text=new))
        for column in _QUOTING:
            quoting = cast(column, Text).contains(json.dumps(old)[1:-1], autoescape=True)
            # Another version that has this name is either redacted too, or has it from another dialogue.
            is_own = versions.c.id == reference if column.table is versions else quoting
            for number, value in connection.execute(select(column.table.c.id, column).where(is_own)).all():
                row = update(column.table).where(column.table.c.id == number)
                connection.execute(row.values({column.name: _renamed(value, old, new)}))


def counts(connection: Connection) -> dict[int, int]:
    query = select(*versions.c["id", "redactions"]).where(versions.c.redactions > 0)
    return {row.id: row.redactions for row in connection.execute(query)}


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, str):
        return new if value == old else value.replace(f'"{old}"', f'"{new}"')
    if isinstance(value, dict):
        return {key: _renamed(item, old, new) for key, item in value.items()}
    return [_renamed(item, old, new) for item in value] if isinstance(value, list) else value
