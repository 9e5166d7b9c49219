"""The way back through a workflow's versions, which rollbacks follow. Write under the CONVERSATIONS lock."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from sqlalchemy import Connection, Row, select, update

from offscript.store.schema import reference_versions as versions


def of(connection: Connection, workflow: str) -> list[int]:
    """The active version, and then those that were active before it, the latest first."""
    rows, found = _rows(connection, workflow), list[int]()
    number = next((row.id for row in rows.values() if row.active), None)
    # Release 0.1 could link versions in a circle.
    while number in rows and number not in found:
        found.append(number)
        number = rows[number].replaced
    return _once_each(found, rows)


def save(connection: Connection, workflow: str, numbers: Iterable[int]) -> None:
    """A version that comes twice keeps its first place, so that the way back has an end."""
    rows = _rows(connection, workflow)
    links = dict(pairwise(_once_each(numbers, rows)))
    for row in rows.values():
        if row.replaced != links.get(row.id):
            own = update(versions).where(versions.c.id == row.id)
            connection.execute(own.values(replaced=links.get(row.id)))


def _rows(connection: Connection, workflow: str) -> dict[int, Row[Any]]:
    query = select(*versions.c["id", "active", "replaced", "refitted_as"])
    return {row.id: row for row in connection.execute(query.where(versions.c.workflow == workflow))}


def _once_each(numbers: Iterable[int], rows: Mapping[int, Row[Any]]) -> list[int]:
    """A version and its refit are one, since going back to the first would activate the second."""
    found: dict[int, int] = {}
    for number in numbers:
        fits = [number]
        while (refit := rows[fits[-1]].refitted_as) in rows and refit not in fits:
            fits.append(refit)
        found.setdefault(fits[-1], number)
    return list(found.values())
