"""An installation as a release left it, and how to start today's code on it."""

import html
import json
import lzma
from pathlib import Path

import psycopg
import sqlalchemy

from tests.support.offscript import Server
from tests.support.processes import eventually
from tests.support.traffic import json_lines

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("v*/make.py"))
# From 0.2 on. With rules came incidents, feedback, holds, metadata and the details of tool calls.
WITH_RULES = [release for release in RELEASES if (release / "rules.yaml").exists()]
WORKFLOW = "clinic_appointment"
# From 0.2 on: an agent that calls tools, and one whose stored data holds secrets and customers' names.
HOTEL, LEAKY = "hotel_booking", "account_help"
# The clinic's agent versions. The alert fires for the second.
HEALTHY, FORKED = "1.0", "1.1"
CENTURY_DAYS = 36_500
CENTURY_SECONDS = CENTURY_DAYS * 86_400


def unpacked(path):
    return lzma.decompress(path.read_bytes())


def restore_sqlite(release, folder):
    (folder / "offscript.db").write_bytes(unpacked(release / "sqlite.db.xz"))
    return _with_waits_over(f"sqlite:///{folder}/offscript.db")


def restore_postgresql(release, url):
    with psycopg.connect(url) as connection:
        connection.execute(unpacked(release / "postgresql.sql.xz"))
    return _with_waits_over(url)


def _with_waits_over(url):
    """The "unscored" conversations had minutes left to wait, and the time since the stop is no silence."""
    with engine(url).begin() as connection:
        waiting = "status = 'open' AND due_at - last_event_at < 3600"
        connection.exec_driver_sql(f"UPDATE conversations SET due_at = last_event_at WHERE {waiting}")
    return url


def record_of(release, kind):
    """What the release was sent, and what it answered just before it stopped."""
    return json.loads(unpacked(release / f"{kind}.json.xz"))


def engine(url):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def upgraded(folder, url):
    """Nothing expires or retires, however old the files are, and a window that does not fill closes soon."""
    return Server(
        folder,
        database=url,
        window=10,
        window_max_age_seconds=2,
        retention_days=CENTURY_DAYS,
        deletion_memory_days=CENTURY_DAYS,
        retire_after_seconds=CENTURY_SECONDS,
    )


def get(server, path, **query):
    return server.http.get(path, params=query).raise_for_status().json()


def page(server, **query):
    return html.unescape(server.http.get("/", params=query).raise_for_status().text)


def alerts(server):
    return {
        (gauge, version): server.metric(gauge, workflow=WORKFLOW, agent_version=version) == 1
        for gauge in ("drift_alerting", "shadow_drift_alerting")
        for version in (HEALTHY, FORKED)
    }


def send(server, records):
    server.http.post("/v1/events", content=json_lines(records)).raise_for_status()


def wait_until_judged(server, names):
    def is_judged():
        assert server.process.poll() is None, server.output()
        return all(server.conversation(name).get("window") for name in names)

    eventually(is_judged, f"a window for each of {names}")
