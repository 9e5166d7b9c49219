"""What an operator waits for, as PostgreSQL fills."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import count, cycle, islice
from statistics import median

import psycopg

from benchmarks.workbench import Workbench
from offscript.store import deletions, schema
from offscript.store.database import CONVERSATIONS, Database
from offscript.store.queries import now
from tests.support.offscript import Server
from tests.support.processes import eventually
from tests.support.traffic import json_lines, renamed

SEEDED, SIZES = 1_000, (1_000, 100_000, 1_000_000)
# Copy n of a row has its ids raised by n times this, and its place in the monitor's past lowered.
STRIDE = 10_000


def _raised(*columns: str) -> dict[str, str]:
    return {column: f'"{column}" + n * {STRIDE}' for column in columns}


COPIED = {
    schema.conversations: _raised("id"),
    schema.aliases: _raised("conversation") | {"name": "name || '.' || n"},
    schema.events: _raised("id", "conversation") | {"key": "md5(key || n)"},
    schema.windows: _raised("id"),
    schema.scores: _raised("id", "conversation", "window") | {"position": f'"position" - n * {STRIDE}'},
    schema.sketches: _raised("conversation"),
    schema.incident_members: _raised("conversation", "score"),
}


def growth(bench: Workbench) -> None:
    """The worst case: one segment, and one incident that has lasted from the first conversation on."""
    url = bench.postgres.new_database()
    with bench.server("star", database=url) as server, psycopg.connect(url, autocommit=True) as connection:
        query = _seed(bench, server)
        copies, names = 1, (f"seed-0.{n}" for n in count(1))
        for size in SIZES:
            _multiply(connection, copies, size // SEEDED)
            copies = size // SEEDED
            (stored,) = connection.execute("SELECT pg_database_size(current_database())").fetchone()
            requests = {
                "scrape": lambda: server.http.get("/metrics"),
                "page": lambda: server.http.get("/"),
                "incident": lambda: server.http.get("/", params={"incident": 1}),
                "its list": lambda: server.http.get("/v1/incidents/1/conversations"),
                "search": lambda: server.http.post("/v1/similar", json=query),
                "delete": lambda names=names: server.http.delete(f"/v1/conversations/{next(names)}"),
            }
            times = {name: _milliseconds(lambda r=r: r().raise_for_status()) for name, r in requests.items()}
            print(
                f"{size:,} conversations of {stored / size:,.0f} bytes each, in ms:",
                ", ".join(f"{name} {value:.0f}" for name, value in (times | _sweeps(url)).items()),
                flush=True,
            )


def _seed(bench: Workbench, server: Server) -> dict:
    """Real rows, made by the service: each second conversation runs backwards, and a tenth match nothing."""
    usual = islice(cycle(bench.dialogues("star")[:100]), SEEDED)
    traffic = [
        replace(c, turns=c.turns[:: -1 if n % 2 else 1], workflow="unwatched" if n % 10 == 2 else None)
        for n, c in enumerate(renamed(usual, "seed"))
    ]
    server.http.post("/v1/events", content=json_lines(traffic)).raise_for_status()
    server.wait_for_scores(SEEDED * 9 // 10)
    eventually(lambda: server.http.get("/v1/incidents").json()["incidents"], "an incident")
    eventually(lambda: sum(w["conversations"] for w in server.windows()) > SEEDED * 8 // 10, "the windows")
    return traffic[0].as_json()


def _multiply(connection: psycopg.Connection, first: int, end: int) -> None:
    connection.execute("SET session_replication_role = replica")
    for table, changed in COPIED.items():
        own = [changed.get(column.name, f'"{column.name}"') for column in table.columns]
        names = ", ".join(f'"{column.name}"' for column in table.columns)
        key = "id" if "id" in table.c else "conversation"
        # A score that has no window yet would be judged in every copy.
        seeded = f"{key} < {STRIDE}" + ' AND "window" IS NOT NULL' * (table is schema.scores)
        connection.execute(
            f"WITH seed AS MATERIALIZED (SELECT * FROM {table.name} WHERE {seeded}) "
            f"INSERT INTO {table.name} ({names}) SELECT {', '.join(own)} "
            f"FROM (SELECT generate_series({first}, {end - 1}) n) copies, LATERAL (SELECT * FROM seed) rows"
        )
    connection.execute("VACUUM ANALYZE")
    connection.execute("CHECKPOINT")


def _sweeps(url: str) -> dict[str, float]:
    """With nothing to do, and for one batch of expired conversations. Each is rolled back."""

    def sweep(age: float) -> None:
        with database.write(CONVERSATIONS) as connection:
            is_more = deletions.expire(connection, before=now(connection) - age, deletions_before=0)
            assert is_more == (age == 0)
            connection.rollback()

    with closing(Database(url)) as database:
        return {
            "idle sweep": _milliseconds(lambda: sweep(86_400)),
            f"sweep of {deletions.ROWS_PER_CALL}": _milliseconds(lambda: sweep(0)),
        }


def _milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return 1000 * median(times)
