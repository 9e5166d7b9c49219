"""Windows and conversations, in the shape that the API returns."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from offscript.detector import step_name
from offscript.drift.explanation import departure, what_went_wrong
from offscript.store import deletions, leases, log_times, marks, violations
from offscript.store.database import in_chunks
from offscript.store.schema import (
    aliases,
    conversations,
    events,
    reference_versions,
    scores,
    segments,
    windows,
)
from offscript.store.scores import score_from_json
from offscript.store.version_feedback import feedback_on
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.conversation import Turn
from offscript_consumers.errors import NotFound, Unreadable
from offscript_consumers.whole_masking import masked_again

_REFERENCE_VERSION = reference_versions.c.version.label("reference_version")


def latest_windows(
    connection: Connection,
    *,
    limit: int,
    before: int | None = None,
    workflow: str | None = None,
    agent_version: str | None = None,
    shadow: bool = False,
    with_worst: bool = True,
) -> list[dict[str, Any]]:
    """Newest first."""
    where = [windows.c.shadow == shadow]
    if before is not None:
        where.append(windows.c.id < before)
    if workflow is not None:
        where.append(reference_versions.c.workflow == workflow)
    if agent_version is not None:
        where.append(segments.c.agent_version == agent_version)
    found = _windows(connection, where, limit)
    return _shown(connection, found, with_worst=with_worst)


def window(connection: Connection, number: int) -> dict[str, Any]:
    return _shown(connection, [stored_window(connection, number)], with_worst=True)[0]


def stored_window(connection: Connection, number: int) -> dict[str, Any]:
    """In the reference's own words, and with that version's id as `reference`."""
    found = _windows(connection, [windows.c.id == number], 1)
    if not found:
        raise NotFound("No window has this id; retention may have removed it.")
    return found[0]


def beside(connection: Connection, number: int, most: int) -> tuple[int | None, list[int]]:
    """The window before this one, and up to `most` after it. A candidate's are a series of their own."""
    joined = windows.join(segments).join(reference_versions)
    labels = select(reference_versions.c.workflow, *segments.c["id", "agent_version"], windows.c.shadow)
    own = connection.execute(labels.select_from(joined).where(windows.c.id == number)).one()
    series = select(windows.c.id).select_from(joined)
    if own.shadow:
        series = series.where(segments.c.id == own.id)
    else:
        series = series.where(
            reference_versions.c.workflow == own.workflow,
            segments.c.agent_version == own.agent_version,
            ~windows.c.shadow,
        )
    older = connection.scalar(series.where(windows.c.id < number).order_by(windows.c.id.desc()).limit(1))
    newer = connection.scalars(series.where(windows.c.id > number).order_by(windows.c.id).limit(most))
    return older, list(newer)


def paths_in(connection: Connection, window: int) -> list[list[int]]:
    """The steps of each conversation that the window still has."""
    stored = connection.scalars(select(scores.c.score).where(scores.c.window == window))
    return [[step for step in score["steps"] if step is not None] for score in stored]


def number_of(connection: Connection, name: str) -> int:
    """Of the latest conversation with this id."""
    query = select(aliases.c.conversation).where(aliases.c.name == name).order_by(aliases.c.since.desc())
    if (number := connection.scalar(query.limit(1))) is None:
        raise NotFound("No conversation has this id.")
    return int(number)


def conversation(connection: Connection, name: str) -> dict[str, Any]:
    return {"conversation_id": name, **conversation_at(connection, number_of(connection, name))}


def conversation_at(connection: Connection, number: int, score_id: int | None = None) -> dict[str, Any]:
    """With this score, or else the one from the reference that was active."""
    columns = conversations.c["id", "status", "assembled", "has_text"]
    row = connection.execute(select(*columns).where(conversations.c.id == number)).first()
    if row is None:
        raise NotFound("The conversation has been deleted.")
    late = select(func.count()).where(events.c.conversation == row.id, events.c.late)
    return {
        "turns": [],
        **(_so_far(connection, row.id) if row.status == "open" else row.assembled or {}),
        "status": row.status,
        "text_kept": row.has_text,
        "logged_at": log_times.of_conversation(connection, row.id),
        "late_events": connection.scalar(late),
        "mark": marks.of_conversation(connection, row.id),
        "violations": violations.of_conversation(connection, row.id),
        **_score(connection, row.id, score_id),
    }


def worst_in(connection: Connection, window: int) -> list[dict[str, Any]]:
    """Whole conversations, in the order of the window's `worst`."""
    worst = connection.execute(select(windows.c.verdict).where(windows.c.id == window)).scalar_one()["worst"]
    query = select(*scores.c["id", "conversation"]).where(scores.c.id.in_(worst))
    numbers = {row.id: row.conversation for row in connection.execute(query)}
    return [conversation_at(connection, numbers[score], score) for score in worst if score in numbers]


def count_conversations(connection: Connection, status: str) -> int:
    query = select(func.count()).select_from(conversations).where(conversations.c.status == status)
    return connection.execute(query).scalar_one()


def _windows(
    connection: Connection, where: Sequence[ColumnElement[bool]], limit: int
) -> list[dict[str, Any]]:
    query = select(
        windows.c.id,
        reference_versions.c.workflow,
        *segments.c["agent_version", "reference"],
        _REFERENCE_VERSION,
        *windows.c["started_at", "ended_at", "alerting", "shadow", "flowkl_published", "verdict"],
    ).select_from(windows.join(segments).join(reference_versions))
    rows = connection.execute(query.where(*where).order_by(windows.c.id.desc()).limit(limit))
    found = [row._asdict() for row in rows]
    for window in found:
        times = {"logged_from": window["started_at"], "logged_until": window["ended_at"]}
        window.update(
            {"note": None, "wording_changed": False, "sequence": None, **times}, **window.pop("verdict")
        )
        window.pop("rest", None)
        window.pop("affected", None)
        window["excused"] = window.pop("reviewed", {}).get("drifted") is False
    return found


def _shown(connection: Connection, found: list[dict[str, Any]], *, with_worst: bool) -> list[dict[str, Any]]:
    feedback = {number: feedback_on(connection, number) for number in {w["reference"] for w in found}}
    for window in found:
        window["changes"] = feedback[window.pop("reference")].shown(window["changes"])
    names = {number: own.steps for number, own in feedback.items()}
    return _with_worst(connection, found, names) if with_worst else found


def _with_worst(
    connection: Connection, found: list[dict[str, Any]], names: Mapping[int, Sequence[str]]
) -> list[dict[str, Any]]:
    query = select(scores.c.id, scores.c.score, conversations.c.assembled, segments.c.reference)
    query = query.select_from(scores.join(conversations).join(segments))
    worst = {}
    for ids in in_chunks([score for window in found for score in window["worst"]]):
        for row in connection.execute(query.where(scores.c.id.in_(ids))):
            turns = [Turn(**turn) for turn in row.assembled["turns"]]
            worst[row.id] = departure(
                row.assembled["conversation_id"],
                turns,
                score_from_json(row.score),
                names[row.reference],
            )
    return [w | {"worst": [worst[score] for score in w["worst"] if score in worst]} for w in found]


def _so_far(connection: Connection, number: int) -> dict[str, Any]:
    known = leases.events_of(connection, [number]).get(number)
    try:
        return (
            masked_again(assemble(known), known, deletions.hash_secret(connection))[0].as_json()
            if known
            else {}
        )
    except Unreadable:
        return {}


def _score(connection: Connection, number: int, score_id: int | None) -> dict[str, Any]:
    query = select(
        reference_versions.c.workflow,
        segments.c.reference,
        _REFERENCE_VERSION,
        *scores.c["window", "finished_at", "score"],
    ).select_from(scores.join(segments).join(reference_versions))
    wanted = ~scores.c.shadow if score_id is None else scores.c.id == score_id
    if (row := connection.execute(query.where(scores.c.conversation == number, wanted)).first()) is None:
        return {}
    found = row._asdict()
    names = feedback_on(connection, found.pop("reference")).steps
    score = score_from_json(found.pop("score"))
    return found | {
        **{
            name: getattr(score, name)
            for name in ("surprise", "off_track_turn", "turn_surprise", "steps", "worst_turn")
        },
        "step_names": [None if step is None else step_name(step, names) for step in score.steps],
        "expected": [step_name(step, names) for step in score.expected_steps],
        "finding": what_went_wrong(score, names),
    }
