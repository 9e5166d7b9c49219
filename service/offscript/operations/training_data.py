"""Conversations to learn a reference from: a stored period, the present drift, or a range of the topic."""

from collections.abc import Iterable, Iterator
from itertools import compress
from random import Random
from typing import Literal

from offscript.periods import period, written
from offscript.references.routing import route, taken_by
from offscript.settings import Settings
from offscript.store import deletions, references, selections
from offscript.store.database import Database
from offscript.store.selections import MOST_CONVERSATIONS, Selection
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.split_lines import rejoined
from offscript_consumers.records import Record
from offscript_consumers.sources.kafka.reader import topic_reader
from offscript_consumers.sources.reading import Account, read_timed


def selection(workflow: str, since: str | None, until: str | None, agent_version: str | None) -> Selection:
    return Selection(workflow, *period(since, until), agent_version)


def stored(database: Database, settings: Settings, wanted: Selection) -> list[Conversation]:
    with database.read() as connection:
        found = _of_workflow(selections.in_period(connection, wanted), wanted.workflow)
    _need_some(found, settings, f"No stored conversation of {_describe(wanted)} has its text")
    return found


def new_behaviour(database: Database, settings: Settings, wanted: Selection) -> list[Conversation]:
    """Since the time given, or else since the present drift began."""
    if wanted.since is not None:
        return stored(database, settings, wanted)
    with database.read() as connection:
        active = references.find(connection, wanted.workflow)
        found = selections.since_drift_began(connection, active.id, wanted.agent_version)
    problem = f"The latest windows of {_describe(wanted)} have not drifted, so name a period with `since`"
    _need_some(found, settings, problem)
    return found


def on_topic(
    settings: Settings, wanted: Selection, account: Account, database: Database | None = None
) -> list[Conversation]:
    """A seeded sample. Given the database, it leaves out the conversations that were deleted by id."""
    timed = read_timed(topic_records(settings, wanted.since, wanted.until), settings.mapping, account)
    matching = (
        c
        for c, first, last in timed
        if route(c, [wanted.workflow], wanted.workflow)
        and wanted.agent_version in (None, c.agent_version)
        and lies_in(first, last, wanted.since, wanted.until)
    )
    found = _of_workflow(_sampled(matching), wanted.workflow)
    if database is not None:
        with database.read() as connection:
            gone = deletions.deleted_among(connection, [c.conversation_id for c in found])
        found = [c for c in found if c.conversation_id not in gone]
    if not found:
        raise OffscriptError(f"The topic has no conversation of {_describe(wanted)}.")
    return found


def topic_records(settings: Settings, since: float | None, until: float | None) -> Iterator[Record]:
    """With a margin on both sides, so that a conversation that crosses an edge shows as doing so."""
    if not settings.kafka:
        raise OffscriptError("No topic is set: pass --kafka HOST:PORT --topic NAME.")
    margin = settings.idle_seconds
    with topic_reader(settings.cluster, settings.topic) as reader:
        yield from rejoined(reader.between(since and since - margin, until and until + margin))


def lies_in(first: float, last: float, since: float | None, until: float | None) -> bool:
    return (since is None or first >= since) and (until is None or last < until)


def origin(source: Literal["stored", "topic", "accepted"], wanted: Selection) -> str:
    what = {
        "stored": "stored conversations",
        "topic": "the topic's conversations",
        "accepted": "accepted behaviour",
    }
    return f"{what[source]} of {_describe(wanted)}"


def _describe(wanted: Selection) -> str:
    times = (("since", wanted.since), ("until", wanted.until))
    version = [] if wanted.agent_version is None else [f"version {wanted.agent_version}"]
    return " ".join(
        [wanted.workflow, *version, *(f"{word} {written(at)} UTC" for word, at in times if at is not None)]
    )


def _of_workflow(found: list[Conversation], workflow: str) -> list[Conversation]:
    return list(compress(found, taken_by(workflow, found)))


def _sampled(conversations: Iterable[Conversation]) -> list[Conversation]:
    rng, kept = Random(0), list[Conversation]()
    for seen, conversation in enumerate(conversations):
        if seen < MOST_CONVERSATIONS:
            kept.append(conversation)
        elif (place := rng.randrange(seen + 1)) < MOST_CONVERSATIONS:
            kept[place] = conversation
    return kept


def _need_some(found: list[Conversation], settings: Settings, problem: str) -> None:
    if not found and not settings.keep_text:
        raise OffscriptError("This needs text, and keep_text is off: build from a range of the topic.")
    if not found:
        raise OffscriptError(f"{problem}.")
