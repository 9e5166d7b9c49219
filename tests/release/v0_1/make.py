"""Write this folder with the code of release 0.1: python -m tests.release.v0_1.make"""

import json
import lzma
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psycopg
import yaml

import offscript
from offscript.settings import Settings, load_settings
from offscript.starters import starter_set
from tests.release import surface
from tests.release.installation import CENTURY_SECONDS, FORKED, HEALTHY, WORKFLOW
from tests.support.offscript import Server
from tests.support.postgres import Postgres
from tests.support.processes import ROOT, eventually
from tests.support.traffic import json_lines, renamed, turn_events

COMMIT = "aa5afdf"
HERE = Path(__file__).parent
REFERENCE = HERE / "clinic.reference"
# The release's clock is set back to 2020, so the tests meet years-old files from their first run on.
SET_BACK_SECONDS = round(time.time()) - 1_600_000_000

CONFIG = {
    "host": "localhost",
    "port": 8123,
    "database": "postgresql://offscript:example@db.example/offscript",
    "log_level": "warning",
    "log_format": "json",
    "public_url": "https://offscript.example/",
    "grafana_url": "https://grafana.example",
    "ingest_token": "example-old,example-new",
    "read_token": "example-read",
    "admin_token": "example-admin",
    "allow_unauthenticated": True,
    "mask_stored_text": False,
    "keep_text": False,
    "retention_days": 7.5,
    "deletion_memory_days": 90,
    "reference": ["clinic.reference"],
    "default_workflow": WORKFLOW,
    "encoder": "all-MiniLM-L6-v2",
    "kafka": "broker-1.example:9093,broker-2.example:9093",
    "topic": ["agent-logs", "agent-traces"],
    "kafka_group": "offscript-clinic",
    "kafka_session_timeout_seconds": 30,
    "kafka_security_protocol": "SASL_SSL",
    "kafka_sasl_mechanism": "SCRAM-SHA-512",
    "kafka_username": "offscript",
    "kafka_password": "example-password",
    "kafka_ca_file": "ca.pem",
    "kafka_cert_file": "client.pem",
    "kafka_key_file": "client.key",
    "kafka_key_password": "example-key-password",
    "kafka_check_hostname": False,
    "mapping": {
        "conversation_id": "$key",
        "workflow": "$topic",
        "agent_version": "$header.build",
        "turns": "messages",
        "role": "author.kind",
        "text": "body.parts[0]",
        "timestamp": "sent_at",
        "event_id": "id",
        "end": "closed",
        "roles": {"Kunde": "user", "Assistent": "agent", "note": "skip"},
        "date_order": "dmy",
    },
    "idle_seconds": 600,
    "grace_seconds": 10,
    "max_backlog_conversations": 2000,
    "lease_seconds": 120,
    "window": 50,
    "window_max_age_seconds": 7200,
    "false_alarm_rate": 0.02,
    "threshold": 0.75,
    "conversation_false_alarm_rate": 0.05,
    "fire_after_windows": 3,
    "resolve_after_windows": 4,
    "alert_hold_seconds": 90,
    "retire_after_seconds": 1800,
    "max_agent_versions": 20,
}


def write_config():
    (HERE / "config.yaml").write_text(yaml.safe_dump(CONFIG, sort_keys=False))
    read = surface.plain(dict(load_settings(HERE / "config.yaml")))
    defaults = surface.plain(dict(Settings.model_construct()))
    assert all(read[name] != default for name, default in defaults.items())
    (HERE / "config.json").write_text(json.dumps(read, indent=1) + "\n")


def write_references(folder):
    """The candidate has one dialogue more, by which the tests tell the two apart after a refit."""
    dialogues = starter_set(WORKFLOW).reference[::2]
    for path, size in ((REFERENCE, 20), (folder / "candidate.reference", 21)):
        offscript.save_reference(offscript.build_reference(dialogues[:size], name=WORKFLOW), path)


def fill(folder, url, kind):
    """Run the release on the database, stop it with work pending, and record its last answers."""
    starters = starter_set(WORKFLOW)
    healthy = [replace(c, agent_version=HEALTHY) for c in starters.healthy]
    forked = [replace(c, agent_version=FORKED) for c in starters.forked]
    judged = renamed(healthy[:20] + forked[:20], "judged")
    unjudged = renamed(healthy[20:23] + forked[20:32], "unjudged")
    unscored, unfinished = renamed(healthy[23:27], "unscored"), renamed(healthy[27:30], "open")
    deleted = renamed(healthy[30:31], "deleted")
    unmatched = renamed(healthy[31:32], "unmatched", workflow="another_workflow")
    under_way = [turn_events([conversation], start=1_600_000_000) for conversation in unfinished]
    begun = [event for events in under_way for event in events[:5]]

    def send(records):
        server.http.post("/v1/events", content=json_lines(records)).raise_for_status()

    def get(path, **query):
        return server.http.get(path, params=query).raise_for_status().json()

    with Server(folder, database=url, reference=REFERENCE, window=10, idle_seconds=CENTURY_SECONDS) as server:
        candidate = (folder / "candidate.reference").read_bytes()
        server.http.post("/v1/references?use=shadow", content=candidate).raise_for_status()
        send(judged + unmatched)
        server.wait_for_windows(4)
        eventually(lambda: len(get("/v1/windows", shadow=True)["windows"]) == 4, "the candidate's windows")
        send(begun)
        server.http.post("/v1/events", content=b'{broken\n{"id": "x", "role": "narrator", "text": "Hi"}\n')
    # The larger window leaves enough scores for a verdict waiting, and the long grace keeps the scorer off.
    with Server(folder, database=url, window=100, grace_seconds=600) as server:
        send(unjudged + deleted)
        server.wait_for_scores(len(unjudged + deleted))
        server.http.delete("/v1/conversations/deleted-0").raise_for_status()
        send(turn_events(unscored[:2], start=1_600_000_000))
        send(turn_events(unscored[2:], start=1_600_000_000, end=False))
        assert server.metric("drift_alerting", agent_version=FORKED) == 1
        groups = {"judged": judged, "unjudged": unjudged, "unscored": unscored, "open": unfinished}
        names = {group: [c.conversation_id for c in own] for group, own in groups.items()}
        every = [name for own in names.values() for name in own] + ["unmatched-0"]
        record = {
            **names,
            "conversations": {name: get(f"/v1/conversations/{name}") for name in every},
            "windows": get("/v1/windows")["windows"],
            "shadow_windows": get("/v1/windows", shadow=True)["windows"],
            **get("/v1/references"),
            **get("/v1/rejects"),
            "sent": begun,
            "deleted": deleted[0].as_json(),
            "not_yet_sent": [event for events in under_way for event in events[5:]],
        }
    assert all(record["conversations"][name]["status"] == "open" for name in names["unscored"])
    assert all(record["conversations"][name]["window"] is None for name in names["unjudged"])
    assert len(record["rejects"]) == 2
    write_packed(f"{kind}.json", json.dumps(record, indent=1).encode())


def write_sqlite(folder):
    fill(folder, f"sqlite:///{folder}/released.db", "sqlite")
    with closing(sqlite3.connect(folder / "released.db")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    write_packed("sqlite.db", (folder / "released.db").read_bytes())


def write_postgresql(folder):
    with Postgres() as postgres:
        url = postgres.new_database()
        with psycopg.connect(url) as connection:
            connection.execute(f"""
                CREATE SCHEMA past;
                CREATE FUNCTION past.clock_timestamp() RETURNS timestamptz LANGUAGE sql
                    AS $$ SELECT pg_catalog.clock_timestamp() - interval '{SET_BACK_SECONDS} seconds' $$;
                ALTER ROLE offscript SET search_path = public, past, pg_catalog""")
        fill(folder, url, "postgresql")
        pg_dump = Path(postgres.command[0]).with_name("pg_dump")
        dump = subprocess.check_output([pg_dump, "--inserts", "--no-owner", "--exclude-schema=past", url])
    # Only psql knows the first, and only PostgreSQL 17 and later the second.
    lines = [line for line in dump.split(b"\n") if not line.startswith((b"\\", b"SET transaction_timeout"))]
    write_packed("postgresql.sql", b"\n".join(lines))


def write_packed(name, data):
    (HERE / f"{name}.xz").write_bytes(lzma.compress(data))


def write_all(folder):
    assert Path(offscript.__file__).is_relative_to(folder)
    write_config()
    write_references(folder)
    clock = folder / "service/sitecustomize.py"
    clock.write_text(f"import time\ntime.time = lambda real=time.time: real() - {SET_BACK_SECONDS}\n")
    write_sqlite(folder)
    write_postgresql(folder)
    clock.unlink()
    (HERE / "surface.txt").write_text("\n".join(surface.observe(HERE, folder)) + "\n")


def run_under_release():
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        path = os.pathsep.join([f"{folder}/service", f"{folder}/consumers"])
        command = [sys.executable, "-m", __spec__.name, folder]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}, check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        write_all(Path(sys.argv[1]))
    else:
        run_under_release()
