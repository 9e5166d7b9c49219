import resource
import time
from contextlib import contextmanager

import psycopg

from tests.release.installation import engine
from tests.support.offscript import Server
from tests.support.processes import eventually, stopped, together
from tests.support.traffic import encoded

DISK_FULL = """
CREATE FUNCTION disk_full() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN RAISE 'No space left on device' USING ERRCODE = 'disk_full'; END $$;
CREATE TRIGGER full_events AFTER INSERT ON events EXECUTE FUNCTION disk_full();
CREATE TRIGGER full_scores AFTER INSERT ON scores EXECUTE FUNCTION disk_full();
"""


def wait_until_it_shows(server, stage):
    eventually(lambda: stage in server.http.get("/readyz").json()["problems"], f"{stage} to show in /readyz")
    assert server.metric("stage_up", stage=stage) == 0
    assert server.http.get("/healthz").is_success


@contextmanager
def full_disk(server, database):
    if database.startswith("sqlite"):
        # Every write to a file now fails in the kernel.
        limit = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, limit[1]))
        yield
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limit)
    else:
        with psycopg.connect(database, autocommit=True) as connection:
            connection.execute(DISK_FULL)
            yield
            connection.execute("DROP FUNCTION disk_full CASCADE")


def test_the_database_and_then_the_broker_go_away(script, broker, postgres, tmp_path):
    topic, database = broker.new_topic(6), postgres.new_database()
    parts, away_seconds = iter(script.parts(4)), 20 if script.is_long else 0
    with script.server(tmp_path, broker, topic, database) as server:
        broker.produce(topic, next(parts))
        eventually(lambda: server.metric("records_read_total"), "the first records")
        with stopped(postgres):
            broker.produce(topic, next(parts))
            wait_until_it_shows(server, "ingest")
            assert server.metric("database_up") == 0
            time.sleep(away_seconds)
        broker.produce(topic, next(parts))
        with stopped(broker):
            eventually(
                lambda: server.metric("database_up") and server.metric("stage_up", stage="score"),
                "the database",
            )
            for _ in range(2):
                wait_until_it_shows(server, "ingest")
                # The page and the guard need no broker, and a restart waits for it.
                eventually(lambda: server.http.get("/readyz").is_success, "readiness")
                assert server.http.post("/v1/guard", json=[{"role": "user", "content": "Hi"}]).is_success
                time.sleep(away_seconds / 2)
                assert server.stop() == 0
                server.start()
        broker.produce(topic, next(parts))
        script.check(database)
        eventually(lambda: not server.http.get("/readyz").json()["problems"], "every stage")
    assert "Traceback" not in server.output()


def test_writes_fail_as_on_a_full_disk(script, broker, database_url, tmp_path):
    topic, (before, during) = broker.new_topic(6), script.parts(2)
    with script.server(tmp_path, broker, topic, database_url) as server:
        broker.produce(topic, before)
        eventually(lambda: server.metric("records_read_total"), "the first records")
        with full_disk(server, database_url):
            broker.produce(topic, during)
            wait_until_it_shows(server, "ingest")
            refused = server.http.post(
                "/v1/events", json={"conversation_id": "x", "role": "user", "text": "Hi"}
            )
            assert refused.status_code == 503
        script.check(database_url)
        assert server.http.get("/v1/conversations/x").status_code == 404


def due_at(database):
    with engine(database).connect() as connection:
        return connection.exec_driver_sql("SELECT due_at FROM conversations").scalar_one()


def test_the_wait_of_a_conversation_stands_still_while_the_broker_or_the_database_is_away(
    broker, postgres, tmp_path
):
    """One installation sees the broker go, one is stopped meanwhile, and one takes HTTP."""
    topic, turn = broker.new_topic(1), {"conversation_id": "c", "role": "user", "text": "Hi"}
    databases = [f"sqlite:///{tmp_path}/watching", f"sqlite:///{tmp_path}/away", postgres.new_database()]
    watching, away = (
        Server(tmp_path, database=databases[n], **broker.flags(topic) | {"kafka_group": f"{n}-{topic}"})
        for n in range(2)
    )
    broker.produce(topic, encoded([turn]))
    with together(watching, away, direct := Server(tmp_path, database=databases[2])):
        direct.http.post("/v1/events", json=turn)
        eventually(lambda: all(s.metric("open_conversations") for s in (watching, away)), "the turn")
        before = [due_at(database) for database in databases]
        away.stop()
        with stopped(postgres), stopped(broker):
            time.sleep(3)
        away.start()
        for database, due in zip(databases, before, strict=True):
            eventually(lambda url=database, then=due: due_at(url) >= then + 3, database, 60)
