"""Conversations to learn a reference from: a stored period, the present drift, or a range of the topic."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from random import Random
from typing import Any, Literal, Self

from sqlalchemy import Connection

from offscript.periods import period, written
from offscript.references.building import FEWEST_DIALOGUES
from offscript.references.conditions import Sieve
from offscript.references.routing import route, taken_by
from offscript.settings import Settings
from offscript.store import browsing, deletions, feedback
from offscript.store.browsing import MOST_CONVERSATIONS, Scope, Selection
from offscript.store.database import Database
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.split_lines import rejoined
from offscript_consumers.records import Record
from offscript_consumers.sources.kafka.reader import topic_reader
from offscript_consumers.sources.reading import Account, read_timed

NEEDS_TEXT = "This needs text, and keep_text is off: build from files or a range of the topic."


@dataclass(frozen=True, slots=True)
class TrainingData:
    """The conversations, with an account of those that were left out or added."""

    conversations: list[Conversation]
    filtered_out: int = 0
    marked_wrong: int = 0
    # Those marked fine that the selection lacked. They are the last conversations.
    marked_fine: int = 0
    fine_without_text: int = 0
    broke_rules: int = 0
    by_rule: Mapping[str, int] = field(default_factory=dict)

    def without(self, places: Collection[int], by_rule: Mapping[str, int]) -> Self:
        """Without those that broke rules."""
        first_added = len(self.conversations) - self.marked_fine
        return replace(
            self,
            conversations=[c for place, c in enumerate(self.conversations) if place not in places],
            marked_fine=self.marked_fine - sum(place >= first_added for place in places),
            broke_rules=len(places),
            by_rule=by_rule,
        )

    def need_enough(self) -> None:
        """The build would refuse too, but could not say where the others went."""
        if (count := len(self.conversations)) < FEWEST_DIALOGUES:
            problem = f"A reference needs at least {FEWEST_DIALOGUES} dialogues, and 100 or more work best"
            advice = ["Mend the agent, or change the rule."] if self.broke_rules else []
            raise OffscriptError(" ".join([f"{problem}; got {count}.", *self.notes(), *advice]))

    def notes(self) -> list[str]:
        rules = ", ".join(f"{rule} ({count:,})" for rule, count in self.by_rule.items())
        lines = (
            ("Left out", self.filtered_out, "for not meeting the conditions"),
            ("Left out", self.marked_wrong, "marked wrong"),
            ("Added", self.marked_fine, "marked fine, from outside the selection"),
            ("Could not add", self.fine_without_text, "marked fine, whose text was not kept"),
            ("Left out", self.broke_rules, f"for breaking a declared rule: {rules}"),
        )
        return [f"{verb} {count:,} {why}." for verb, count, why in lines if count]

    def as_json(self) -> dict[str, Any]:
        return {
            "conversations": len(self.conversations),
            "left_out": {
                "where": self.filtered_out,
                "marked_wrong": self.marked_wrong,
                "fine_without_text": self.fine_without_text,
                "broke_rules": self.broke_rules,
                "by_rule": dict(self.by_rule),
            },
            "added_as_fine": self.marked_fine,
        }


def selection(workflow: str, since: str | None, until: str | None, agent_version: str | None) -> Selection:
    return Selection(workflow, *period(since, until), agent_version)


def stored(
    database: Database, settings: Settings, wanted: Selection, sieve: Sieve | None = None
) -> TrainingData:
    sieve, scope = sieve or Sieve(), wanted.scope
    with database.read() as connection:
        latest = browsing.latest(connection, scope, sieve.passes)
        sieve.check()
        found = dict(compress(latest.items(), taken_by(wanted.workflow, list(latest.values()))))
        if found:
            return replace(_with_marks(connection, wanted.workflow, found), filtered_out=sieve.left_out)
        # A command may be run without the service's settings, so the data decides too.
        if not settings.keep_text or browsing.lacks_text(connection, scope):
            raise OffscriptError(NEEDS_TEXT)
    raise OffscriptError(f"No stored conversation of {describe(wanted)} has its text.")


def of_drift(database: Database, workflow: str, scope: Scope) -> TrainingData:
    with database.read() as connection:
        if not (found := browsing.latest(connection, scope)) and browsing.lacks_text(connection, scope):
            raise OffscriptError(NEEDS_TEXT)
        return _with_marks(connection, workflow, found)


def on_topic(
    settings: Settings,
    wanted: Selection,
    account: Account,
    database: Database | None = None,
    sieve: Sieve | None = None,
) -> TrainingData:
    """A seeded sample. Given the database, it follows the marks and leaves out what was deleted by id."""
    sieve = sieve or Sieve()
    records = sieve.watching(topic_records(settings, wanted.since, wanted.until))
    matching = (
        c
        for c, first, last in read_timed(records, sieve.widened(settings.mapping), account)
        if route(c, [wanted.workflow], wanted.workflow)
        and wanted.agent_version in (None, c.agent_version)
        and lies_in(first, last, wanted.since, wanted.until)
        and sieve.passes(c)
    )
    found = _sampled(matching)
    sieve.check()
    data = TrainingData(found := list(compress(found, taken_by(wanted.workflow, found))))
    if found and database is not None:
        with database.read() as connection:
            gone = deletions.deleted_among(connection, [c.conversation_id for c in found])
            found = [c for c in found if c.conversation_id not in gone]
            data = _with_marks(connection, wanted.workflow, found)
    if not found:
        raise OffscriptError(f"The topic has no conversation of {describe(wanted)}.")
    return replace(data, filtered_out=sieve.left_out)


def topic_records(settings: Settings, since: float | None, until: float | None) -> Iterator[Record]:
    """With a margin on both sides, so that a conversation that crosses an edge shows as doing so."""
    if not settings.kafka:
        raise OffscriptError("No topic is set: pass --kafka HOST:PORT --topic NAME.")
    margin = settings.idle_seconds
    with topic_reader(settings.cluster, settings.topic) as reader:
        yield from rejoined(reader.between(since and since - margin, until and until + margin))


def lies_in(first: float, last: float, since: float | None, until: float | None) -> bool:
    return (since is None or first >= since) and (until is None or last < until)


def origin(
    source: Literal["stored", "topic", "accepted"], wanted: Selection, sieve: Sieve | None = None
) -> str:
    what = {
        "stored": "stored conversations",
        "topic": "the topic's conversations",
        "accepted": "accepted behaviour",
    }
    return f"{what[source]} of {describe(wanted)}" + (f" where {sieve}" if sieve and sieve.conditions else "")


def describe(wanted: Selection) -> str:
    times = (("since", wanted.since), ("until", wanted.until))
    version = [] if wanted.agent_version in (None, NO_VERSION) else [f"version {wanted.agent_version}"]
    return " ".join(
        [wanted.workflow, *version, *(f"{word} {written(at)} UTC" for word, at in times if at is not None)]
    )


def _with_marks(
    connection: Connection, workflow: str, found: Mapping[int, Conversation] | list[Conversation]
) -> TrainingData:
    """Stored conversations come by number. A topic's have none, and are known by their ids."""
    marks = {
        n: own.mark
        for n, own in feedback.marked_conversations(connection).items()
        if own.workflow in (workflow, None)
    }
    rows = [row for row in browsing.numbered(connection, marks) if row.status in ("scored", "unmatched")]
    keyed = [(c.conversation_id, c) for c in found] if isinstance(found, list) else list(found.items())
    marked = {row.assembled["conversation_id"] if isinstance(found, list) else row.id: row for row in rows}
    kept, present = (
        [c for key, c in keyed if key not in marked or marks[marked[key].id] != "wrong"],
        dict(keyed),
    )
    fine = [row for key, row in marked.items() if marks[row.id] == "fine" and key not in present]
    added = [Conversation.from_json(row.assembled) for row in fine if row.has_text]
    return TrainingData(kept + added, 0, len(found) - len(kept), len(added), len(fine) - len(added))


def _sampled(conversations: Iterable[Conversation]) -> list[Conversation]:
    rng, kept = Random(0), list[Conversation]()
    for seen, conversation in enumerate(conversations):
        if seen < MOST_CONVERSATIONS:
            kept.append(conversation)
        elif (place := rng.randrange(seen + 1)) < MOST_CONVERSATIONS:
            kept[place] = conversation
    return kept
