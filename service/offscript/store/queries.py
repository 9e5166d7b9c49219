"""What the store's queries share, alike on SQLite and PostgreSQL."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import psycopg
import sqlalchemy as sa
from pydantic import Field
from sqlalchemy import ColumnElement, Connection, Table, exc, func, select, text

T = TypeVar("T")
AnyRow = sa.Row[*tuple[Any, ...]]
Rows = Sequence[AnyRow]
Query = sa.Select[*tuple[Any, ...]]
Where = ColumnElement[bool]
# A row's id or a count, as an address may give it.
Id = Annotated[int | None, Field(ge=0, lt=2**63)]

# Well below both databases' limits on parameters in one statement.
KEYS_PER_QUERY = 5_000
_ENCODER = msgspec.json.Encoder(enc_hook=lambda scalar: scalar.item())


def now(connection: Connection) -> float:
    """The database's clock, on which all copies agree."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.execute(text("SELECT extract(epoch FROM clock_timestamp())")).scalar_one())


def in_chunks(keys: Sequence[T]) -> Iterator[Sequence[T]]:
    return (keys[start : start + KEYS_PER_QUERY] for start in range(0, len(keys), KEYS_PER_QUERY))


def by_size(items: Iterable[T], size: Callable[[T], int], most: int, count: int = 0) -> Iterator[list[T]]:
    """Parts of at most this total size and, if given, this many items. A larger item has a part to itself."""
    part, total = list[T](), 0
    for item in items:
        if part and (total + size(item) > most or len(part) == count):
            yield part
            part, total = [], 0
        part.append(item)
        total += size(item)
    yield part


def among(
    connection: Connection, statement: Query | sa.Update | sa.Delete, column: Any, values: Iterable[Any]
) -> list[Any]:
    """Run the statement on the rows whose column has one of the values, in their order. Returns its rows."""
    wheres: Iterable[Where] = map(column.in_, chunks := in_chunks(list(values)))
    if connection.dialect.name == "postgresql":
        # One array costs a fraction of as many parameters.
        wheres = (column == sa.any_(sa.literal(chunk, sa.ARRAY(column.type))) for chunk in chunks)
    results = (connection.execute(statement.where(where)) for where in wheres)
    return [row for result in results if result.returns_rows for row in result.all()]


def stored_among(connection: Connection, column: Any, values: Iterable[Any]) -> set[Any]:
    return {value for (value,) in among(connection, select(column), column, values)}


def matching(table: Table, **equal: object) -> list[Where]:
    """As `filter_by`, for a query of several tables."""
    return [table.c[name] == value for name, value in equal.items()]


def newest(query: Query, column: Any, limit: int | None, before: int | None = None) -> Query:
    """One page of rows, from the highest value of the column down."""
    return (query if before is None else query.where(column < before)).order_by(column.desc()).limit(limit)


def count_rows(connection: Connection, *where: Where) -> int:
    return connection.execute(select(func.count()).where(*where)).scalar_one()


def insert_row(connection: Connection, table: Table, /, **values: object) -> int:
    """Returns the new row's id."""
    return int(connection.execute(sa.insert(table).values(values).returning(table.c.id)).scalar_one())


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """On PostgreSQL this uses COPY, which costs both sides a fraction of an INSERT for each row."""
    if not rows:
        return
    if connection.dialect.name != "postgresql":
        connection.execute(sa.insert(table), rows)
        return
    columns = {name: isinstance(table.c[name].type, sa.JSON | sa.TypeDecorator) for name in rows[0]}
    quote = connection.dialect.identifier_preparer.quote
    statement = f"COPY {quote(table.name)} ({', '.join(map(quote, columns))}) FROM STDIN"
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row([_copied(row[name], is_json) for name, is_json in columns.items()])
    except psycopg.Error as error:
        # SQLAlchemy wraps only the errors of its own statements.
        raise exc.DBAPIError.instance(statement, None, error, psycopg.Error) from None


def _copied(value: object, is_json: bool) -> object:
    return _ENCODER.encode(value).decode() if is_json and value is not None else value


def update_rows(connection: Connection, table: Table, by_id: Mapping[int, Mapping[str, Any]]) -> None:
    """Every row must be given the same columns."""
    if rows := [{"row_id": number, **values} for number, values in by_id.items()]:
        connection.execute(sa.update(table).where(table.c.id == sa.bindparam("row_id")), rows)
