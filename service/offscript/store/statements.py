"""Statements over more keys than one query can take."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Delete, Select, Update

from offscript.store.database import in_chunks


def among(
    connection: Connection,
    statement: Select[*tuple[Any, ...]] | Update | Delete,
    column: ColumnElement[Any],
    values: Iterable[Any],
) -> list[Any]:
    """Run the statement on the rows whose column has one of the values, in their order. Returns its rows."""
    results = (connection.execute(statement.where(column.in_(chunk))) for chunk in in_chunks(list(values)))
    return [row for result in results if result.returns_rows for row in result]


def stored_among(connection: Connection, column: ColumnElement[Any], values: Iterable[Any]) -> set[Any]:
    return {value for (value,) in among(connection, Select(column), column, values)}
