"""What other systems are told, as CloudEvents."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from offscript.detector import Finding, Pattern
from offscript.pipeline.batch import Job
from offscript.references.reference import Reference
from offscript.settings import Settings
from offscript.store.deletions import without_text
from offscript.store.outbox import Notice
from offscript_consumers.masking import mask_arguments, mask_metadata

# No later turn can clear these findings.
FINAL_KINDS = ("false_claim", "loop", "unsent_call", "invented_value")


def cloud_event(kind: str, subject: str, logged_at: float, data: dict[str, Any]) -> dict[str, Any]:
    about = {"specversion": "1.0", "source": "offscript", "type": f"offscript.{kind}", "subject": subject}
    when = datetime.fromtimestamp(max(logged_at, 0), UTC).isoformat(timespec="milliseconds")
    about |= {"id": str(uuid.uuid4()), "time": when, "datacontenttype": "application/json"}
    return about | {"data": data}


def masked_once(settings: Settings, quoted: Any) -> Any:
    """Stored text that is masked already is not masked again, so the receiver keeps its ids."""
    return quoted if settings.mask_stored_text else mask_arguments(quoted, None)


def of_turn(
    settings: Settings, job: Job, kind: str, data: dict[str, Any], quoting: str | None = None
) -> Notice:
    """`data` has the turn. `quoting` is a description that gives the conversation's values."""
    event, name = job.turn_events.get(data["turn"], job.events[-1]), job.whole.conversation_id
    page = f"{settings.page_url}/?{urlencode({'conversation': name, 'visit': job.number})}"
    data |= {"conversation_id": name, "agent_version": job.agent_version, "page_url": page}
    data["metadata"] = mask_metadata(without_text(replace(job.whole, turns=())).metadata)
    detail = {"description": masked_once(settings, quoting or data["description"])}
    detail["metadata"] = mask_metadata(job.whole.metadata)
    body = cloud_event(kind, name, min(event.timestamp or event.received_at, event.received_at), data)
    # The wait for the conversation's end does not count towards an event's delay.
    ended_at = job.lease.finished_at - settings.grace_seconds if job.whole.gap is None else 0
    since = max(event.received_at, ended_at)
    return Notice(job.number, name, body, detail if settings.keep_text else None, since)


def of_findings(settings: Settings, job: Job, reference: Reference, found: list[Finding]) -> Iterator[Notice]:
    """Each pattern is told once, and added to the job's `told`."""
    for finding in (finding for finding in found if finding.kind in FINAL_KINDS):
        pattern = Pattern.of(finding, reference.detector.steps.listed)
        if (key := f"{pattern.kind} {pattern.step}") not in job.told:
            job.told.append(key)
            data = {"kind": finding.kind, "turn": finding.turn, "description": str(pattern)}
            yield of_turn(settings, job, "finding", data | {"workflow": reference.name})
