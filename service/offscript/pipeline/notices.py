"""What other systems are told, as CloudEvents."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from offscript.detector import Finding, Pattern
from offscript.pipeline.batch import Job
from offscript.references.reference import Reference
from offscript.settings import Settings
from offscript.store.deletions import without_text
from offscript.store.outbox import Notice
from offscript_consumers.masking import mask_metadata

# These need no later turn.
PLAIN_AT_THEIR_TURN = ("false_claim", "loop", "unsent_call", "invented_value")


def cloud_event(kind: str, subject: str, logged_at: float, data: dict[str, Any]) -> dict[str, Any]:
    time = datetime.fromtimestamp(logged_at, UTC).isoformat(timespec="milliseconds")
    about = {"id": str(uuid.uuid4()), "type": f"offscript.{kind}", "subject": subject, "time": time}
    return {
        "specversion": "1.0",
        "source": "offscript",
        **about,
        "datacontenttype": "application/json",
        "data": data,
    }


def of_turn(
    settings: Settings, job: Job, kind: str, data: dict[str, Any], quoting: str | None = None
) -> Notice:
    """`data` has the turn. `quoting` is a description that gives the conversation's values."""
    event, name = job.event_of(data["turn"]), job.whole.conversation_id
    page = (
        f"{settings.public_url or f'http://localhost:{settings.port}'}/?{urlencode({'conversation': name})}"
    )
    data |= {"conversation_id": name, "agent_version": job.agent_version, "page_url": page}
    data["metadata"] = mask_metadata(without_text(job.whole).metadata)
    detail = {"metadata": mask_metadata(job.whole.metadata), "description": quoting or data["description"]}
    body = cloud_event(kind, name, min(event.timestamp or event.received_at, event.received_at), data)
    return Notice(job.number, name, body, detail if settings.keep_text else None, event.received_at)


def of_findings(settings: Settings, job: Job, reference: Reference, found: list[Finding]) -> Iterator[Notice]:
    """Each pattern is told once, and added to the job's `told`."""
    for finding in (finding for finding in found if finding.kind in PLAIN_AT_THEIR_TURN):
        pattern = Pattern.of(finding, reference.detector.steps.listed)
        if (key := f"{pattern.kind} {pattern.step}") not in job.told:
            job.told.append(key)
            data = {"kind": finding.kind, "turn": finding.turn, "description": str(pattern)}
            yield of_turn(settings, job, "finding", data | {"workflow": reference.name})
