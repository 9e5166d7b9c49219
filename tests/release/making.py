"""What each release's `make.py` shares. It runs under every release's code, so it uses only what 0.1 had."""

import json
import lzma
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import psycopg
import yaml

import offscript
from offscript.settings import Settings, load_settings
from offscript.starters import starter_set
from tests.release import surface
from tests.release.installation import CENTURY_SECONDS, FORKED, HEALTHY, WORKFLOW, get, send
from tests.support.offscript import Server
from tests.support.postgres import Postgres
from tests.support.processes import ROOT, eventually
from tests.support.traffic import renamed, turn_events

# The release's clock is set back to 2020, so the tests meet years-old files from their first run on.
START = 1_600_000_000
SET_BACK_SECONDS = round(time.time()) - START


def write_config(here, config):
    (here / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    read = surface.plain(dict(load_settings(here / "config.yaml")))
    defaults = surface.plain(dict(Settings.model_construct()))
    assert [name for name, default in defaults.items() if read[name] == default] == []
    (here / "config.json").write_text(json.dumps(read, indent=1) + "\n")


def write_reference(path, dialogues, workflow=WORKFLOW):
    offscript.save_reference(offscript.build_reference(dialogues, name=workflow), path)


@contextmanager
def clinic_at_work(here, folder, url):
    """Run the release on the clinic's traffic. Gives its last answers and its server, with work pending."""
    starters = starter_set(WORKFLOW)
    healthy = [replace(c, agent_version=HEALTHY) for c in starters.healthy]
    forked = [replace(c, agent_version=FORKED) for c in starters.forked]
    judged = renamed(healthy[:20] + forked[:20], "judged")
    unjudged = renamed(healthy[20:23] + forked[20:32], "unjudged")
    unscored, unfinished = renamed(healthy[23:27], "unscored"), renamed(healthy[27:30], "open")
    deleted = renamed(healthy[30:31], "deleted")
    unmatched = renamed(healthy[31:32], "unmatched", workflow="another_workflow")
    under_way = [turn_events([conversation], start=START) for conversation in unfinished]
    begun = [event for events in under_way for event in events[:5]]

    def windows(**query):
        return get(server, "/v1/windows", workflow=WORKFLOW, **query)["windows"]

    reference = here / "clinic.reference"
    with Server(folder, database=url, reference=reference, window=10, idle_seconds=CENTURY_SECONDS) as server:
        earlier_rejects = get(server, "/v1/rejects")["rejects"]
        candidate = (folder / "candidate.reference").read_bytes()
        server.http.post("/v1/references?use=shadow", content=candidate).raise_for_status()
        send(server, judged + unmatched)
        eventually(lambda: len(windows()) == len(windows(shadow=True)) == 4, "both references' windows")
        send(server, begun)
        server.http.post("/v1/events", content=b'{broken\n{"id": "x", "role": "narrator", "text": "Hi"}\n')
    # The larger window leaves enough scores for a verdict waiting, and the long grace keeps the scorer off.
    with Server(folder, database=url, window=100, grace_seconds=600) as server:
        send(server, unjudged + deleted)
        server.wait_for_scores(len(unjudged + deleted))
        server.http.delete("/v1/conversations/deleted-0").raise_for_status()
        send(server, turn_events(unscored[:2], start=START))
        send(server, turn_events(unscored[2:], start=START, end=False))
        assert server.metric("drift_alerting", workflow=WORKFLOW, agent_version=FORKED) == 1
        groups = {"judged": judged, "unjudged": unjudged, "unscored": unscored, "open": unfinished}
        names = {group: [c.conversation_id for c in own] for group, own in groups.items()}
        every = [name for own in names.values() for name in own] + ["unmatched-0"]
        record = {
            **names,
            "conversations": {name: get(server, f"/v1/conversations/{name}") for name in every},
            "windows": get(server, "/v1/windows")["windows"],
            "shadow_windows": get(server, "/v1/windows", shadow=True)["windows"],
            **get(server, "/v1/references"),
            **get(server, "/v1/rejects"),
            "sent": begun,
            "deleted": deleted[0].as_json(),
            "not_yet_sent": [event for events in under_way for event in events[5:]],
        }
        assert all(record["conversations"][name]["status"] == "open" for name in names["unscored"])
        assert all(record["conversations"][name]["window"] is None for name in names["unjudged"])
        assert len(record["rejects"]) == len(earlier_rejects) + 2
        yield record, server


def write_sqlite(here, folder, fill):
    write_record(here / "sqlite.json.xz", fill(folder, f"sqlite:///{folder}/released.db"))
    with closing(sqlite3.connect(folder / "released.db")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    (here / "sqlite.db.xz").write_bytes(lzma.compress((folder / "released.db").read_bytes()))


def write_postgresql(here, folder, fill):
    with Postgres() as postgres:
        url = postgres.new_database()
        with psycopg.connect(url) as connection:
            connection.execute(f"""
                CREATE SCHEMA past;
                CREATE FUNCTION past.clock_timestamp() RETURNS timestamptz LANGUAGE sql
                    AS $$ SELECT pg_catalog.clock_timestamp() - interval '{SET_BACK_SECONDS} seconds' $$;
                ALTER ROLE offscript SET search_path = public, past, pg_catalog""")
        write_record(here / "postgresql.json.xz", fill(folder, url))
        pg_dump = Path(postgres.command[0]).with_name("pg_dump")
        dump = subprocess.check_output([pg_dump, "--inserts", "--no-owner", "--exclude-schema=past", url])
    # Only psql knows the first, and only PostgreSQL 17 and later the second.
    lines = [line for line in dump.split(b"\n") if not line.startswith((b"\\", b"SET transaction_timeout"))]
    (here / "postgresql.sql.xz").write_bytes(lzma.compress(b"\n".join(lines)))


def write_record(path, record):
    path.write_bytes(lzma.compress(json.dumps(record, indent=1).encode()))


def run_under_release(commit, module):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        path = os.pathsep.join([f"{folder}/service", f"{folder}/consumers"])
        command = [sys.executable, "-m", module, folder]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}, check=True)


def make(here, commit, config, write_references, fill):
    """Unpack the commit, and run the calling `make.py` again under that code.

    `write_references(folder)` also leaves a `candidate.reference` in the scratch folder.
    `fill(folder, url)` fills a database, and returns its record.
    """
    if not sys.argv[1:]:
        run_under_release(commit, f"{__package__}.{here.name}.make")
        return
    folder = Path(sys.argv[1])
    assert Path(offscript.__file__).is_relative_to(folder)
    write_config(here, config)
    write_references(folder)
    clock = folder / "service/sitecustomize.py"
    clock.write_text(f"import time\ntime.time = lambda real=time.time: real() - {SET_BACK_SECONDS}\n")
    write_sqlite(here, folder, fill)
    write_postgresql(here, folder, fill)
    clock.unlink()
    (here / "surface.txt").write_text("\n".join(surface.observe(here, folder)) + "\n")
