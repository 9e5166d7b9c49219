"""The tables. Times are seconds since the epoch. A change here needs a migration.

Where links or verdicts hold ids, the migrations also keep SQLite from using a deleted row's id again.
"""

from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Double, ForeignKey, Index, Integer, LargeBinary, Text

from offscript.detector import Pattern, Score
from offscript.monitor.drift import DriftState
from offscript.monitor.monitor import Fault
from offscript.monitor.tolerance import RuleState
from offscript.monitor.verdict import Verdict

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)

# SQLite numbers rows only for a key that is declared INTEGER, which there has 64 bits.
Id = BigInteger().with_variant(Integer, "sqlite")
Json = JSON(none_as_null=True)


class Typed(sa.TypeDecorator[Any]):
    """JSON that is written from, and read as, one of the core's types."""

    impl, cache_ok = Json, True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Any, dialect: object) -> Any:
        return msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())

    def process_result_value(self, value: Any, dialect: object) -> Any:
        return None if value is None else msgspec.convert(value, self.kind)


_key = partial(sa.Column[Any], primary_key=True)
_required, _optional = partial(sa.Column[Any], nullable=False), sa.Column[Any]
_indexed = partial(_required, index=True)
_LABELS = {"workflow": Text, "agent_version": Text}
_MARK = {"mark": Text, "note": Text, "marked_at": Double}
# `origin` says in words where the version came from.
_VERSION = {"workflow": Text, "version": Integer, "origin": Text, "added_at": Double, "active": Boolean}


def _part_of(table: str) -> ForeignKey:
    return ForeignKey(f"{table}.id", ondelete="CASCADE")


def _table(name: str, /, *constraints: Any, **given: Any) -> sa.Table:
    """A bare type or foreign key stands for a required column. A table without a key gets an `id`."""
    if not any(getattr(own, "primary_key", False) for own in given.values()):
        given = {"id": _key(Id), **given}
    columns = {title: own if isinstance(own, sa.Column) else _required(own) for title, own in given.items()}
    for title, column in columns.items():
        column.name = column.key = title
    return sa.Table(name, metadata, *columns.values(), *constraints)


# One row.
installation = _table(
    "installation",
    id=_key(Integer),
    hash_secret=LargeBinary,
    next_conversation=BigInteger,
    # The latest sign of life of any copy.
    served_at=_optional(Double),
    # The same of any copy that is set to read Kafka, whether or not it reaches the broker.
    topics_wanted_at=_optional(Double),
)

# Times in which senders could not deliver, by `conversations.clock`. One clock's outages do not overlap.
outages = _table("outages", clock=_key(Text), ended_at=_key(Double), began_at=Double)

# See `versions.ReferenceVersion`.
reference_versions = _table(
    "reference_versions",
    sa.UniqueConstraint("workflow", "version"),
    **_VERSION,
    sha256=_required(Text, unique=True),
    encoder=Text,
    dialogues=Integer,
    # The steps' texts, and which of the steps are tools.
    steps=JSON,
    tools=_required(JSON, server_default="[]"),
    # A candidate, which is scored and judged beside the active version and never alerts.
    shadow=Boolean,
    activated_at=_optional(Double),
    replaced=_optional(BigInteger),
    # Null once retention has removed it.
    file=_optional(LargeBinary),
    # The version of the detector that fitted it.
    format=_required(Integer, server_default="2"),
    refitted_as=_optional(BigInteger),
    # Counts the deletions that have taken text out of its file, so that copies load it again.
    redactions=_required(Integer, server_default="0"),
)

positions = _table(
    "positions",
    topic_id=_key(Text),
    partition=_key(Integer),
    topic=Text,
    next_offset=BigInteger,
    end_offset=_optional(BigInteger),
    # Records that retention deleted before they were read.
    lost=BigInteger,
    read_until=Double,
    # False once the topic is deleted or no longer read. The row stays, in case it is read again.
    subscribed=Boolean,
    # The log began anew, so offsets below this have named other records.
    reused_below=_required(BigInteger, server_default="0"),
    # A LastRead, which shows whether the log is still the one that was read.
    last_read=_optional(Json),
    # When the broker last answered for it, and under which leader.
    seen_at=_optional(Double),
    leader_epoch=_optional(Integer),
)

conversations = _table(
    "conversations",
    Index(None, "status", "clock", "due_at"),
    Index(None, "status", "clock", "watch_at"),
    # open, scored, unmatched (no reference), held (by rejects), incomplete (held, and its text not kept),
    # empty, continued (by a later call) or failed.
    status=Text,
    # Counts changes to its events, so that a score of an earlier state is not kept.
    revision=Integer,
    # What `due_at` is compared with: "watermark", "database", or "none" when it arrived whole.
    clock=Text,
    last_event_at=Double,
    ended=Boolean,
    # The log gave it an id, and not only aliases.
    named=Boolean,
    due_at=Double,
    # On the same clock: when it is to be checked while it is open. Null if nothing new concerns a rule.
    watch_at=_optional(Double),
    # The kinds of events that have been published about it.
    told=_optional(Json),
    lease=_optional(Text),
    leased_until=_optional(Double),
    # Leases that were taken and never ended, as when the process died.
    attempts=_required(Integer, server_default="0"),
    # On the database's clock, so that a backlog of old records is kept as long as any other.
    created_at=Double,
    # Its id, labels and masked turns, once its events have been merged.
    assembled=_optional(Json),
    has_text=Boolean,
    # The reference that it took, or else the workflow that it named.
    workflow=_optional(Text),
    agent_version=_optional(Text),
    # A keyed hash of all that was said under its id: up to its end if it is judged, and else up to its start.
    mark=_optional(Text),
    # Roughly, of its turns.
    characters=_required(BigInteger, server_default="0"),
)

aliases = _table(
    "aliases", name=_key(Text), since=_key(Double), conversation=_indexed(_part_of("conversations"))
)

events = _table(
    "events",
    key=_required(Text, unique=True),
    conversation=_indexed(_part_of("conversations")),
    timestamp=_optional(Double),
    late=Boolean,
    # Null where text is not kept.
    body=_optional(Json),
)

# Keyed hashes of the ids of deleted conversations.
deletions = _table("deletions", mark=_key(Text), deleted_at=_indexed(Double))

# Conversations without an id that a later call has carried on.
continuations = _table("continuations", mark=_key(Text), seen_at=_indexed(Double))

rejects = _table(
    "rejects",
    key=_required(Text, unique=True),
    origin=_indexed(Text),
    reason=Text,
    detail=Text,
    source=Text,
    partition=_optional(Integer),
    offset=BigInteger,
    excerpt=Text,
    rejected_at=_indexed(Double),
    conversation_id=_optional(Text, index=True),
    # Keyed hashes, by which the record or its turn is known when it is sent again, and where it then belongs.
    record_mark=_optional(Text, index=True),
    turn_mark=_optional(Text),
    received_at=_optional(Double),
    rank=_optional(BigInteger),
    timestamp=_optional(Double),
    # Null if it holds no conversation back, or no longer does.
    held_since=_optional(Double, index=True),
)

# The records of each HTTP request that had rejects, as keyed hashes.
request_records = _table(
    "request_records",
    request=_key(Text),
    mark=_key(Text, index=True),
    origin=Text,
    rejected=Boolean,
    received_at=_indexed(Double),
)

# Tables whose rows, up to this id, are yet to be masked as they would be today.
backfills = _table("backfills", table=_key(Text), last_id=BigInteger)

# Parts of messages that no reader understood, with the position of the latest record that had the type.
unknown_parts = _table(
    "unknown_parts", type=_key(Text), parts=BigInteger, first_at=Double, last_at=Double, position=Text
)

segments = _table(
    "segments",
    sa.UniqueConstraint("reference", "agent_version"),
    reference=ForeignKey("reference_versions.id"),
    agent_version=Text,
    # While its reference was the active one.
    scored=BigInteger,
    last_scored_at=Double,
)

windows = _table(
    "windows",
    Index(None, "segment", "id"),
    segment=ForeignKey("segments.id"),
    started_at=Double,
    ended_at=Double,
    closed_at=Double,
    alerting=Boolean,
    shadow=Boolean,
    flowkl_published=_optional(Double),
    # Its `worst` holds ids of scores. It has no live text, which may be deleted.
    verdict=Typed(Verdict),
    # The verdict since one of its changes was marked fine.
    reviewed=_optional(Typed(Verdict)),
    # Its span on the log's own clock.
    logged_from=_optional(Double),
    logged_until=_optional(Double),
    # Why it has no verdict.
    note=_optional(Text),
)

# Apart from `segments`, so that the judge and the scorer never write the same row.
alerts = _table(
    "alerts",
    segment=_key(ForeignKey("segments.id")),
    state=_optional(Typed(DriftState)),
    last_window=_optional(ForeignKey("windows.id")),
    last_judged_window=_optional(ForeignKey("windows.id")),
    # Explains the alert for as long as it fires.
    last_drifted_window=_optional(ForeignKey("windows.id")),
)

scores = _table(
    "scores",
    Index(None, "segment", "position"),
    sa.UniqueConstraint("conversation", "segment"),
    Index(None, "window", "segment", "finished_at"),
    conversation=_part_of("conversations"),
    segment=ForeignKey("segments.id"),
    window=_optional(ForeignKey("windows.id")),
    finished_at=Double,
    scored_at=Double,
    published_likelihood=Double,
    score=Typed(Score),
    shadow=Boolean,
    # Its place among the segment's conversations. Null until the monitor has taken it.
    position=_optional(BigInteger),
)

incidents = _table(
    "incidents",
    Index(None, "workflow", "agent_version", "id"),
    **_LABELS,
    # A declared rule's name. A drift incident has instead the reference version that last judged it,
    # and its latest drifted window, which retention may have removed.
    rule=_optional(Text),
    reference=_optional(ForeignKey("reference_versions.id")),
    window=_optional(BigInteger),
    # Of its first and last affected conversations, on the log's clock.
    began_at=Double,
    last_affected_at=_optional(Double),
    fired_at=Double,
    resolved_at=_optional(Double, index=True),
    ending=_optional(Text),
    # It has no live text or metadata, so it can outlast the conversations.
    faults=Typed(list[Fault]),
    conversations=BigInteger,
    # The latest event that was published about it: opened or resolved.
    told=_optional(Text),
)

# Every conversation since the onset. Those without a fault are what the others are compared with.
incident_members = _table(
    "incident_members",
    incident=_key(_part_of("incidents")),
    conversation=_key(BigInteger),
    # In a drift incident it is deleted through its score, so that the judge never waits for a conversation's
    # row. In a rule's incident it may have no score, and `checked` repeats `conversation`.
    score=_optional(_part_of("scores"), index=True),
    checked=_optional(_part_of("conversations"), index=True),
    logged_at=Double,
    # A position in the incident's faults.
    fault=_optional(Integer),
)

# An empty `workflow` stands for every workflow.
rule_versions = _table(
    "rule_versions", sa.UniqueConstraint("workflow", "version"), **_VERSION, file=Text, offered=Boolean
)

# See `rules.Tally`.
rule_tallies = _table(
    "rule_tallies",
    workflow=_key(Text),
    agent_version=_key(Text),
    rule=_key(Text),
    violations=BigInteger,
    last_checked_at=Double,
    state=_optional(Typed(RuleState)),
    definition=Text,
    occurred=JSON,
    nearest=_required(JSON, server_default="{}"),
    not_judged=_required(BigInteger, server_default="0"),
    last_not_judged_at=_optional(Double),
)

violations = _table(
    "violations",
    Index(None, "rule", "id"),
    conversation=_indexed(_part_of("conversations")),
    **_LABELS,
    rule=Text,
    turn=Integer,
    # In the rule's own words, and never the conversation's.
    description=Text,
    # Shown in its place. It may quote masked values, so it goes with the conversation's text.
    detail=_optional(Text),
    # False if the rule was neither kept nor broken at this turn.
    judged=_required(Boolean, server_default=sa.true()),
    checked_at=Double,
    # A keyed hash of the rule and the turn, which stays the same if a late turn shifts that turn.
    mark=_optional(Text),
    # As in `rule_tallies`, when it was checked.
    definition=_optional(Text),
)

# See `outbox.Notice`.
outbox = _table(
    "outbox",
    Index(None, "destination", "id"),
    destination=Text,
    conversation=_optional(_part_of("conversations"), index=True),
    key=Text,
    body=JSON,
    detail=_optional(Json),
    arrived_at=Double,
    attempts=_required(Integer, server_default="0"),
    # Until then it is under way, or waits for another try.
    next_at=_indexed(Double, server_default="0"),
)

# Conversations that rules have counted, and that will be closed again: unmatched ones, and held ones.
rule_checks = _table(
    "rule_checks",
    conversation=_key(_part_of("conversations")),
    # False while turns may be missing.
    is_final=_required(Boolean, server_default=sa.true()),
)

# `conversation_id` is the id under which the conversation was marked.
conversation_marks = _table(
    "conversation_marks", conversation=_key(_part_of("conversations")), conversation_id=Text, **_MARK
)

change_marks = _table(
    "change_marks",
    workflow=Text,
    pattern=_optional(Typed(Pattern)),
    # Where it was marked.
    window=_optional(BigInteger),
    agent_version=_optional(Text),
    **_MARK,
)

# `text` is a typical utterance, or a tool's name.
step_names = _table("step_names", workflow=Text, text=Text, is_tool=Boolean, name=Text, named_at=Double)

# Finding an utterance among a version's steps needs the encoder, which those who only read do not load.
# `step` is null if the version has no such step.
step_matches = _table(
    "step_matches",
    reference=_indexed(ForeignKey("reference_versions.id")),
    text=Text,
    step=_optional(Integer),
)

sketches = _table(
    "signatures",
    conversation=_key(_part_of("conversations")),
    # Its encoder made the sketch.
    reference=ForeignKey("reference_versions.id"),
    signature=LargeBinary,
)
