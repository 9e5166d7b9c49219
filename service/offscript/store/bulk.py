"""Insert many rows at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import psycopg
from sqlalchemy import JSON, Connection, Table, TypeDecorator, exc, insert

_ENCODER = msgspec.json.Encoder(enc_hook=lambda scalar: scalar.item())


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """On PostgreSQL this uses COPY, which costs both sides a fraction of an INSERT for each row."""
    if not rows:
        return
    if connection.dialect.name != "postgresql":
        connection.execute(insert(table), rows)
        return
    columns = {name: isinstance(table.c[name].type, JSON | TypeDecorator) for name in rows[0]}
    quote = connection.dialect.identifier_preparer.quote
    statement = f"COPY {quote(table.name)} ({', '.join(map(quote, columns))}) FROM STDIN"
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row([_value(row[name], is_json) for name, is_json in columns.items()])
    except psycopg.Error as error:
        # SQLAlchemy wraps only the errors of its own statements.
        raise exc.DBAPIError.instance(statement, None, error, psycopg.Error) from None


def _value(value: object, is_json: bool) -> object:
    return _ENCODER.encode(value).decode() if is_json and value is not None else value
