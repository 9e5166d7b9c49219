"""PostgreSQL as people deploy it: behind a pooler, on several hosts, and with the URLs that consoles give."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest

from offscript import OffscriptError
from offscript.store import schema
from offscript.store.database import Database
from tests.support.processes import Process, free_port, program
from tests.support.rig import Rig
from tests.support.traffic import renamed, turn_events


class PgBouncer(Process):
    def __init__(self, folder, postgres):
        port, settings = free_port(), folder / "pgbouncer.ini"
        (folder / "users").write_text('"offscript" ""')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {folder}/users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        user = ["--user", "nobody"] if os.geteuid() == 0 else []
        command = [program("pgbouncer", "/usr/sbin/pgbouncer", package="pgbouncer"), *user, settings]
        super().__init__(command, folder / "pgbouncer.log", port)


def test_two_copies_keep_to_their_schema_through_one_pooled_connection(postgres, reference_file, clinic):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        with PgBouncer(Path(folder), postgres) as pooler:
            pooled = postgres.new_database().replace(str(postgres.port), str(pooler.port))
            with psycopg.connect(pooled) as neighbour:
                neighbour.execute("CREATE SCHEMA ours")
            url = f"{pooled}?pgbouncer=true&schema=ours"
            with Rig(database=url, reference=[reference_file]) as one, Rig(database=url) as other:
                for number, conversation in enumerate(renamed(clinic.healthy[:20], "c")):
                    (one, other)[number % 2].run(turn_events([conversation]))
                assert [window["conversations"] for window in one.windows()] == [20]
            with psycopg.connect(pooled) as neighbour:
                used = "SELECT DISTINCT schemaname, current_schema() FROM pg_stat_user_tables"
                assert neighbour.execute(used).fetchall() == [("ours", "public")]


@pytest.mark.parametrize(
    "form",
    [
        "postgres://offscript@127.0.0.1:{port}/{name}?sslmode=disable&application_name=x",
        "postgresql+asyncpg://offscript@127.0.0.1:{port}/{name}?ssl=false",
        "postgresql://offscript@127.0.0.1:{port}/{name}?schema=public&connection_limit=5",
        "postgresql://offscript@127.0.0.1:{port}/{name}?options=-c%20search_path%3Dpublic",
        "postgresql://offscript:p%40ss@127.0.0.1:{closed},127.0.0.1:{port}/{name}",
        "postgresql://offscript@/{name}?host=127.0.0.1:{closed}&host=127.0.0.1:{port}",
    ],
)
def test_a_usual_url_works(postgres, form):
    name = postgres.new_database().rpartition("/")[2]
    with closing(Database(form.format(port=postgres.port, closed=free_port(), name=name))) as database:
        database.migrate()
        with database.read() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM installation").scalar() == 1


@pytest.mark.parametrize(
    ("query", "cause"),
    [("sslmdoe=require", "'sslmdoe'"), ("sslmode=very", "sslmode"), ("connect_timeout=soon", "seconds")],
)
def test_a_wrong_option_is_named(postgres, query, cause):
    with pytest.raises(OffscriptError, match=cause):
        Database(f"{postgres.new_database()}?{query}").migrate()


@pytest.mark.parametrize("way", ["a standby", "a reader's role"])
def test_a_database_that_cannot_be_written_is_read_and_refuses_logs_plainly(
    postgres, reference_file, clinic, way
):
    url = postgres.new_database()
    Rig(database=url, reference=[reference_file]).close()
    name = url.rpartition("/")[2]
    with psycopg.connect(url, autocommit=True) as connection:
        if way == "a standby":
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        else:
            connection.execute(
                f"CREATE ROLE {name} LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {name}"
            )
            url = url.replace("//offscript@", f"//{name}@")
    with Rig(database=url) as rig:
        assert rig.versions() == {1: "active"}
        assert rig.post(clinic.healthy[:1]).status_code == 503


def test_writers_side_by_side_store_each_turn_once_and_score_each_conversation_once(
    postgres, reference_file, clinic
):
    """Every conversation is spread over all of them, and every request is sent twice."""
    url, conversations = postgres.new_database(), renamed(clinic.healthy, "c")
    events = turn_events(conversations, end=False, at_once=30)
    with ExitStack() as running, ThreadPoolExecutor(4) as pool:
        rigs = [
            running.enter_context(Rig(database=url, reference=[reference_file], idle_seconds=0))
            for _ in range(4)
        ]

        def send(number):
            own = events[number % 2 :: 2]
            return [
                rigs[number].post(own[start : start + 20]).json()["accepted"]
                for start in range(0, len(own), 20)
            ]

        assert sum(map(sum, pool.map(send, range(4)))) == len(events)
        list(pool.map(Rig.settle, rigs))
        rigs[0].settle()
        assert [len(rigs[0].texts(c.conversation_id)) for c in conversations] == [
            len(c.turns) for c in conversations
        ]
        assert (
            rigs[0].metric("segment_conversations_total")
            == len(rigs[0].rows(schema.scores))
            == len(conversations)
        )


def test_an_open_transaction_of_one_writer_holds_up_no_other(postgres, reference_file, clinic, monkeypatch):
    # A slow step would be recorded as an outage, which does take the lock for itself.
    monkeypatch.setattr("offscript.store.positions.GAP_SECONDS", 3_600)
    url, (first, second) = postgres.new_database(), renamed(clinic.healthy[:2], "c")
    with Rig(database=url, reference=[reference_file]) as rig:

        def meanwhile(connection, is_alone):
            # If either took the lock for itself, this would wait until the server ended the open transaction.
            rig.run([first, *turn_events([second])])
            return is_alone, connection.exec_driver_sql("SELECT count(*) FROM scores").scalar()

        assert rig.parts.database.write_shared(meanwhile) == (False, 2)
