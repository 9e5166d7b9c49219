"""Scores, each filed under its segment: a reference version and an agent version."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from offscript.detector import Finding, Score
from offscript.store.bulk import insert_rows
from offscript.store.database import now
from offscript.store.schema import scores, segments
from offscript_consumers.conversation import NO_VERSION

OVERFLOW_VERSION = "other"
LABEL_CHARACTERS = 100
# For this long after its last conversation, a version is exported and counts against the limit.
REMEMBERED_SECONDS = 24 * 3600


@dataclass(frozen=True, slots=True)
class Scored:
    conversation: int
    reference: int
    agent_version: str | None
    finished_at: float
    score: Score
    published_likelihood: float
    shadow: bool


def add(connection: Connection, results: Sequence[Scored], *, max_agent_versions: int) -> None:
    """Call it under the CONVERSATIONS lock."""
    time, groups = now(connection), defaultdict(list)
    for result in results:
        groups[result.reference, (result.agent_version or NO_VERSION)[:LABEL_CHARACTERS]].append(result)
    counts: Counter[int] = Counter()
    for (reference, version), group in groups.items():
        segment = _segment(connection, reference, version, time, max_agent_versions)
        counts[segment] += sum(not r.shadow for r in group)
        insert_rows(connection, scores, [{"segment": segment, "scored_at": time, **as_row(r)} for r in group])
    # Last and in order, since a segment's other scorers wait from here until the commit.
    for segment, count in sorted(counts.items()):
        counted = update(segments).values(scored=segments.c.scored + count, last_scored_at=time)
        connection.execute(counted.where(segments.c.id == segment))


def score_from_json(data: dict[str, Any]) -> Score:
    tuples: dict[str, Any] = {name: tuple(value) for name, value in data.items() if isinstance(value, list)}
    tuples["findings"] = tuple(
        Finding(kind, turn, step, weight, tuple(after))
        for kind, turn, step, weight, after in data.get("findings", ())
    )
    return Score(**(data | tuples))


def as_row(result: Scored) -> dict[str, Any]:
    return {
        "conversation": result.conversation,
        "finished_at": result.finished_at,
        "published_likelihood": result.published_likelihood,
        # Its segment names the fit.
        "score": {
            field.name: getattr(result.score, field.name) for field in fields(Score) if field.name != "fit"
        }
        | {"findings": [astuple(finding) for finding in result.score.findings]},
        "shadow": result.shadow,
    }


def _segment(connection: Connection, reference: int, version: str, time: float, most: int) -> int:
    """Versions become labels, so past a limit the new ones share a segment."""
    own = segments.c.reference == reference
    known = connection.scalar(select(segments.c.id).where(own, segments.c.agent_version == version))
    if known is not None:
        return int(known)
    recent = select(func.count()).where(own, segments.c.last_scored_at > time - REMEMBERED_SECONDS)
    if version != OVERFLOW_VERSION and connection.execute(recent).scalar_one() >= most:
        return _segment(connection, reference, OVERFLOW_VERSION, time, most)
    created = insert(segments).values(
        reference=reference, agent_version=version, scored=0, last_scored_at=time
    )
    return int(connection.execute(created.returning(segments.c.id)).scalar_one())
