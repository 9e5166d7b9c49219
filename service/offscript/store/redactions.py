"""Store a reference's file with less in it, and rename steps wherever they are quoted."""

import re
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select, update

from offscript.store.database import in_chunks
from offscript.store.schema import change_marks, incidents, step_matches, step_names, windows
from offscript.store.schema import reference_versions as versions

_QUOTING = (
    *(versions.c.steps, windows.c.verdict, incidents.c.faults),
    *(change_marks.c.change, step_names.c.text, step_matches.c.text),
)


def store_file(connection: Connection, reference: int, file: bytes, *, in_place_of: bytes) -> bool:
    """False if it has changed meanwhile. The row keeps its hash, so a restart brings no text back."""
    own = update(versions).where(versions.c.id == reference, versions.c.file == in_place_of)
    return connection.execute(own.values(file=file, redactions=versions.c.redactions + 1)).rowcount > 0


def rename_steps(connection: Connection, names: Mapping[str, str]) -> None:
    """`names` is by each step's present text."""
    if not names:
        return
    quoted = re.compile(f'"({"|".join(map(re.escape, sorted(names, key=len, reverse=True)))})"')

    def renamed(value: Any) -> Any:
        if isinstance(value, str):
            return names.get(value) or quoted.sub(lambda found: f'"{names[found[1]]}"', value)
        if isinstance(value, dict):
            return {key: renamed(item) for key, item in value.items()}
        return list(map(renamed, value)) if isinstance(value, list) else value

    for column in _QUOTING:
        key = column.table.c.id
        for chunk in in_chunks(connection.scalars(select(key)).all()):
            for number, value in connection.execute(select(key, column).where(key.in_(chunk))).all():
                if (new := renamed(value)) != value:
                    connection.execute(update(column.table).where(key == number).values({column.name: new}))


def counts(connection: Connection) -> dict[int, int]:
    query = select(*versions.c["id", "redactions"]).where(versions.c.redactions > 0)
    return {row.id: row.redactions for row in connection.execute(query)}
