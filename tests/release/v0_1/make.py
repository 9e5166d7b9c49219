"""Write this folder with the code of release 0.1: python -m tests.release.v0_1.make"""

from pathlib import Path

from offscript.starters import starter_set
from tests.release.installation import WORKFLOW
from tests.release.making import clinic_at_work, make, write_reference

COMMIT = "aa5afdf"
HERE = Path(__file__).parent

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


def write_references(folder):
    """The candidate has one dialogue more, by which the tests tell the two apart after a refit."""
    dialogues = starter_set(WORKFLOW).reference[::2]
    write_reference(HERE / "clinic.reference", dialogues[:20])
    write_reference(folder / "candidate.reference", dialogues[:21])


def fill(folder, url):
    with clinic_at_work(HERE, folder, url) as (record, _):
        return record


if __name__ == "__main__":
    make(HERE, COMMIT, CONFIG, write_references, fill)
