"""An installation as a release left it, and how to start today's code on it."""

import json
import lzma
from pathlib import Path

import psycopg
import sqlalchemy

from tests.support.offscript import Server
from tests.support.processes import eventually

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("v*/make.py"))
WORKFLOW = "clinic_appointment"
# Agent versions. The alert fires for the second.
HEALTHY, FORKED = "1.0", "1.1"
CENTURY_DAYS = 36_500
CENTURY_SECONDS = CENTURY_DAYS * 86_400


def unpacked(path):
    return lzma.decompress(path.read_bytes())


def restore_sqlite(release, folder):
    (folder / "offscript.db").write_bytes(unpacked(release / "sqlite.db.xz"))
    return f"sqlite:///{folder}/offscript.db"


def restore_postgresql(release, url):
    with psycopg.connect(url) as connection:
        connection.execute(unpacked(release / "postgresql.sql.xz"))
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


def wait_until_judged(server, names):
    def is_judged():
        assert server.process.poll() is None, server.output()
        return all(server.conversation(name).get("window") for name in names)

    eventually(is_judged, f"a window for each of {names}")
