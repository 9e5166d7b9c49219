"""Statements over more keys than one query can take, and conditions by name."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Delete, Select, Table, Update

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


def matching(table: Table, **equal: object) -> list[ColumnElement[bool]]:
    """As `filter_by`, for a query of several tables."""
    return [table.c[name] == value for name, value in equal.items()]
