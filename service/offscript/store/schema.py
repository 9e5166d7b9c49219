"""The tables. Times are seconds since the epoch. A change here needs a migration."""

from typing import Any

import msgspec
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    true,
)

from offscript.detector import Pattern, Score
from offscript.monitor.drift import DriftState
from offscript.monitor.monitor import Fault
from offscript.monitor.tolerance import RuleState
from offscript.monitor.verdict import Verdict

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)

# SQLite numbers rows only for a key that is declared INTEGER, which there has 64 bits.
Id = BigInteger().with_variant(Integer, "sqlite")


class Typed(TypeDecorator[Any]):
    """JSON that is written from, and read as, one of the core's types."""

    impl, cache_ok = JSON(none_as_null=True), True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Any, dialect: object) -> Any:
        return msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())

    def process_result_value(self, value: Any, dialect: object) -> Any:
        return None if value is None else msgspec.convert(value, self.kind)


# One row.
installation = Table(
    "installation",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("hash_secret", LargeBinary, nullable=False),
    Column("next_conversation", BigInteger, nullable=False),
    # The latest sign of life of any copy.
    Column("served_at", Double),
    # The same of any copy that is set to read Kafka, whether or not it reaches the broker.
    Column("topics_wanted_at", Double),
)

# Times in which senders could not deliver. Those of one clock do not overlap.
outages = Table(
    "outages",
    metadata,
    # As in `conversations`.
    Column("clock", Text, primary_key=True),
    Column("ended_at", Double, primary_key=True),
    Column("began_at", Double, nullable=False),
)

reference_versions = Table(
    "reference_versions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("workflow", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("sha256", Text, nullable=False, unique=True),
    Column("encoder", Text, nullable=False),
    Column("dialogues", Integer, nullable=False),
    # The steps' texts, and which of the steps are tools.
    Column("steps", JSON, nullable=False),
    Column("tools", JSON, nullable=False, server_default="[]"),
    # Where its dialogues came from, in words.
    Column("origin", Text, nullable=False),
    Column("added_at", Double, nullable=False),
    Column("active", Boolean, nullable=False),
    # A candidate, which is scored and judged beside the active version and never alerts.
    Column("shadow", Boolean, nullable=False),
    Column("activated_at", Double),
    # The id of the version that a rollback returns to.
    Column("replaced", BigInteger),
    # Null once retention has removed it.
    Column("file", LargeBinary),
    # The version of the detector that fitted it.
    Column("format", Integer, nullable=False, server_default="2"),
    # The id of the version that a later detector fitted from the same dialogues.
    Column("refitted_as", BigInteger),
    # Counts the deletions that have taken text out of its file, so that copies load it again.
    Column("redactions", Integer, nullable=False, server_default="0"),
    UniqueConstraint("workflow", "version"),
)

positions = Table(
    "positions",
    metadata,
    Column("topic_id", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("topic", Text, nullable=False),
    Column("next_offset", BigInteger, nullable=False),
    Column("end_offset", BigInteger),
    # Records that retention deleted before they were read.
    Column("lost", BigInteger, nullable=False),
    Column("read_until", Double, nullable=False),
    # False once the topic is deleted or no longer read. The row stays, in case it is read again.
    Column("subscribed", Boolean, nullable=False),
    # The log began anew, so offsets below this have named other records.
    Column("reused_below", BigInteger, nullable=False, server_default="0"),
    # A LastRead, which shows whether the log is still the one that was read.
    Column("last_read", JSON(none_as_null=True)),
    # When the broker last answered for it, and under which leader.
    Column("seen_at", Double),
    Column("leader_epoch", Integer),
)

conversations = Table(
    "conversations",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    # open, scored, unmatched (no reference), held (by rejects), incomplete (held, and its text not kept),
    # empty, continued (by a later call) or failed.
    Column("status", Text, nullable=False),
    # Counts changes to its events, so that a score of an earlier state is not kept.
    Column("revision", Integer, nullable=False),
    # What `due_at` is compared with: "watermark", "database", or "none" when it arrived whole.
    Column("clock", Text, nullable=False),
    Column("last_event_at", Double, nullable=False),
    Column("ended", Boolean, nullable=False),
    # It has an id of its own, and not only aliases.
    Column("named", Boolean, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("lease", Text),
    Column("leased_until", Double),
    # Leases that were taken and never ended, as when the process died.
    Column("attempts", Integer, nullable=False, server_default="0"),
    # On the database's clock, so that a backlog of old records is kept as long as any other.
    Column("created_at", Double, nullable=False),
    # Its id, labels and masked turns, once its events have been merged.
    Column("assembled", JSON(none_as_null=True)),
    Column("has_text", Boolean, nullable=False),
    # The reference that it took, or else the workflow that it named.
    Column("workflow", Text),
    Column("agent_version", Text),
    # A keyed hash of all that was said under its id: up to its end if it is judged, and else up to its start.
    Column("mark", Text),
    # Roughly, of its turns.
    Column("characters", BigInteger, nullable=False, server_default="0"),
    Index(None, "status", "clock", "due_at"),
)

aliases = Table(
    "aliases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("since", Double, primary_key=True),
    Column("conversation", ForeignKey("conversations.id", ondelete="CASCADE"), nullable=False, index=True),
)

events = Table(
    "events",
    metadata,
    Column("id", Id, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("conversation", ForeignKey("conversations.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("timestamp", Double),
    Column("late", Boolean, nullable=False),
    # Null where text is not kept.
    Column("body", JSON(none_as_null=True)),
)

# Keyed hashes of the ids of deleted conversations.
deletions = Table(
    "deletions",
    metadata,
    Column("mark", Text, primary_key=True),
    Column("deleted_at", Double, nullable=False, index=True),
)

# Conversations without an id that a later call has carried on.
continuations = Table(
    "continuations",
    metadata,
    Column("mark", Text, primary_key=True),
    Column("seen_at", Double, nullable=False, index=True),
)

rejects = Table(
    "rejects",
    metadata,
    Column("id", Id, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("origin", Text, nullable=False, index=True),
    Column("reason", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("partition", Integer),
    Column("offset", BigInteger, nullable=False),
    Column("excerpt", Text, nullable=False),
    Column("rejected_at", Double, nullable=False, index=True),
    Column("conversation_id", Text, index=True),
    # Keyed hashes, by which the record or its turn is known when it is sent again, and where it then belongs.
    Column("record_mark", Text, index=True),
    Column("turn_mark", Text),
    Column("received_at", Double),
    Column("rank", BigInteger),
    Column("timestamp", Double),
    # Null if it holds no conversation back, or no longer does.
    Column("held_since", Double, index=True),
)

# The records of each HTTP request that had rejects, as keyed hashes.
request_records = Table(
    "request_records",
    metadata,
    Column("request", Text, primary_key=True),
    Column("mark", Text, primary_key=True, index=True),
    Column("origin", Text, nullable=False),
    Column("rejected", Boolean, nullable=False),
    Column("received_at", Double, nullable=False, index=True),
)

# Tables whose rows, up to this id, are yet to be masked as they would be today.
backfills = Table(
    "backfills",
    metadata,
    Column("table", Text, primary_key=True),
    Column("last_id", BigInteger, nullable=False),
)

# Parts of messages that no reader understood, by their type.
unknown_parts = Table(
    "unknown_parts",
    metadata,
    Column("type", Text, primary_key=True),
    Column("parts", BigInteger, nullable=False),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
    # Of the latest record that had one.
    Column("position", Text, nullable=False),
)

segments = Table(
    "segments",
    metadata,
    Column("id", Id, primary_key=True),
    Column("reference", ForeignKey("reference_versions.id"), nullable=False),
    Column("agent_version", Text, nullable=False),
    # While its reference was the active one.
    Column("scored", BigInteger, nullable=False),
    Column("last_scored_at", Double, nullable=False),
    UniqueConstraint("reference", "agent_version"),
)

windows = Table(
    "windows",
    metadata,
    Column("id", Id, primary_key=True),
    Column("segment", ForeignKey("segments.id"), nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, nullable=False),
    Column("closed_at", Double, nullable=False),
    Column("alerting", Boolean, nullable=False),
    Column("shadow", Boolean, nullable=False),
    Column("flowkl_published", Double),
    # Its `worst` holds ids of scores. It has no live text, which may be deleted.
    Column("verdict", Typed(Verdict), nullable=False),
    # The verdict since one of its changes was marked fine.
    Column("reviewed", Typed(Verdict)),
    # Its span on the log's own clock.
    Column("logged_from", Double),
    Column("logged_until", Double),
    # Why it has no verdict.
    Column("note", Text),
    Index(None, "segment", "id"),
    # Links and verdicts hold these ids, and SQLite would otherwise use a deleted row's again.
    sqlite_autoincrement=True,
)

# Apart from `segments`, so that the judge and the scorer never write the same row.
alerts = Table(
    "alerts",
    metadata,
    Column("segment", ForeignKey("segments.id"), primary_key=True, autoincrement=False),
    Column("state", Typed(DriftState)),
    Column("last_window", ForeignKey("windows.id")),
    # The latest window that had enough conversations for a verdict.
    Column("last_judged_window", ForeignKey("windows.id")),
    # Explains the alert for as long as it fires.
    Column("last_drifted_window", ForeignKey("windows.id")),
)

scores = Table(
    "scores",
    metadata,
    Column("id", Id, primary_key=True),
    Column("conversation", ForeignKey("conversations.id", ondelete="CASCADE"), nullable=False),
    Column("segment", ForeignKey("segments.id"), nullable=False),
    Column("window", ForeignKey("windows.id")),
    Column("finished_at", Double, nullable=False),
    Column("scored_at", Double, nullable=False),
    Column("published_likelihood", Double, nullable=False),
    Column("score", Typed(Score), nullable=False),
    Column("shadow", Boolean, nullable=False),
    # Its place among the segment's conversations. Null until the monitor has taken it.
    Column("position", BigInteger),
    Index(None, "segment", "position"),
    UniqueConstraint("conversation", "segment"),
    Index(None, "window", "segment", "finished_at"),
    sqlite_autoincrement=True,
)

incidents = Table(
    "incidents",
    metadata,
    Column("id", Id, primary_key=True),
    Column("workflow", Text, nullable=False),
    Column("agent_version", Text, nullable=False),
    # The declared rule that it is of. Otherwise it has the version of the reference that last judged it,
    # and its latest drifted window, which retention may have removed.
    Column("rule", Text),
    Column("reference", ForeignKey("reference_versions.id")),
    Column("window", BigInteger),
    # Of its first and last affected conversations, on the log's clock.
    Column("began_at", Double, nullable=False),
    Column("last_affected_at", Double),
    Column("fired_at", Double, nullable=False),
    Column("resolved_at", Double, index=True),
    Column("ending", Text),
    # It has no live text or metadata, so it can outlast the conversations.
    Column("faults", Typed(list[Fault]), nullable=False),
    Column("conversations", BigInteger, nullable=False),
    Index(None, "workflow", "agent_version", "id"),
    sqlite_autoincrement=True,
)

# Every conversation since the onset. Those without a fault are what the others are compared with.
incident_members = Table(
    "incident_members",
    metadata,
    Column("incident", ForeignKey("incidents.id", ondelete="CASCADE"), primary_key=True),
    Column("conversation", BigInteger, primary_key=True),
    # In a drift incident it is deleted through its score, so that the judge never waits for a conversation's
    # row. In a rule's incident it may have no score, and `checked` repeats `conversation`.
    Column("score", ForeignKey("scores.id", ondelete="CASCADE"), index=True),
    Column("checked", ForeignKey("conversations.id", ondelete="CASCADE"), index=True),
    Column("logged_at", Double, nullable=False),
    # A position in the incident's faults.
    Column("fault", Integer),
)

rule_versions = Table(
    "rule_versions",
    metadata,
    Column("id", Id, primary_key=True),
    # Empty for rules that hold in every workflow.
    Column("workflow", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("file", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("added_at", Double, nullable=False),
    Column("active", Boolean, nullable=False),
    # It is the last that a service was started with.
    Column("offered", Boolean, nullable=False),
    UniqueConstraint("workflow", "version"),
)

rule_tallies = Table(
    "rule_tallies",
    metadata,
    Column("workflow", Text, primary_key=True),
    Column("agent_version", Text, primary_key=True),
    Column("rule", Text, primary_key=True),
    Column("violations", BigInteger, nullable=False),
    Column("last_checked_at", Double, nullable=False),
    # The monitor's state, and a hash of the rule that it was made under.
    Column("state", Typed(RuleState)),
    Column("definition", Text, nullable=False),
    # Whether its steps have ever occurred, under that definition.
    Column("occurred", JSON, nullable=False),
)

violations = Table(
    "violations",
    metadata,
    Column("id", Id, primary_key=True),
    Column("conversation", ForeignKey("conversations.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("workflow", Text, nullable=False),
    Column("agent_version", Text, nullable=False),
    Column("rule", Text, nullable=False),
    Column("turn", Integer, nullable=False),
    # In the rule's own words, and never the conversation's.
    Column("description", Text, nullable=False),
    Column("checked_at", Double, nullable=False),
    Index(None, "rule", "id"),
    sqlite_autoincrement=True,
)

# Conversations that rules have counted, and that will be closed again: unmatched ones, and held ones.
rule_checks = Table(
    "rule_checks",
    metadata,
    Column(
        "conversation",
        ForeignKey("conversations.id", ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    ),
    # False while turns may be missing.
    Column("is_final", Boolean, nullable=False, server_default=true()),
)

conversation_marks = Table(
    "conversation_marks",
    metadata,
    Column(
        "conversation",
        ForeignKey("conversations.id", ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    ),
    # The id under which it was marked.
    Column("conversation_id", Text, nullable=False),
    # fine or wrong.
    Column("mark", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("marked_at", Double, nullable=False),
)

change_marks = Table(
    "change_marks",
    metadata,
    Column("id", Id, primary_key=True),
    Column("workflow", Text, nullable=False),
    Column("pattern", Typed(Pattern)),
    # Where it was marked.
    Column("window", BigInteger),
    Column("agent_version", Text),
    Column("mark", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("marked_at", Double, nullable=False),
    sqlite_autoincrement=True,
)

step_names = Table(
    "step_names",
    metadata,
    Column("id", Id, primary_key=True),
    Column("workflow", Text, nullable=False),
    # A typical utterance, or a tool's name.
    Column("text", Text, nullable=False),
    Column("is_tool", Boolean, nullable=False),
    Column("name", Text, nullable=False),
    Column("named_at", Double, nullable=False),
    sqlite_autoincrement=True,
)

# Finding an utterance among a version's steps needs the encoder, which those who only read do not load.
step_matches = Table(
    "step_matches",
    metadata,
    Column("id", Id, primary_key=True),
    Column("reference", ForeignKey("reference_versions.id"), nullable=False, index=True),
    Column("text", Text, nullable=False),
    # Null if the version has no such step.
    Column("step", Integer),
)

sketches = Table(
    "signatures",
    metadata,
    Column(
        "conversation",
        ForeignKey("conversations.id", ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    ),
    # Its encoder made the sketch.
    Column("reference", ForeignKey("reference_versions.id"), nullable=False),
    Column("signature", LargeBinary, nullable=False),
)
