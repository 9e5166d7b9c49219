"""The first schema."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "continuations",
        sa.Column("mark", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("mark", name="pk_continuations"),
    )
    op.create_index("ix_continuations_seen_at", "continuations", ["seen_at"], unique=False)
    op.create_table(
        "conversations",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("clock", sa.Text(), nullable=False),
        sa.Column("last_event_at", sa.Double(), nullable=False),
        sa.Column("ended", sa.Boolean(), nullable=False),
        sa.Column("named", sa.Boolean(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("leased_until", sa.Double(), nullable=True),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("assembled", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("has_text", sa.Boolean(), nullable=False),
        sa.Column("workflow", sa.Text(), nullable=True),
        sa.Column("agent_version", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_conversations"),
    )
    op.create_index(
        "ix_conversations_status_clock_due_at", "conversations", ["status", "clock", "due_at"], unique=False
    )
    op.create_table(
        "deletions",
        sa.Column("mark", sa.Text(), nullable=False),
        sa.Column("deleted_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("mark", name="pk_deletions"),
    )
    op.create_index("ix_deletions_deleted_at", "deletions", ["deleted_at"], unique=False)
    installation = op.create_table(
        "installation",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("hash_secret", sa.LargeBinary(), nullable=False),
        sa.Column("next_conversation", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_installation"),
    )
    op.create_table(
        "positions",
        sa.Column("topic_id", sa.Text(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("next_offset", sa.BigInteger(), nullable=False),
        sa.Column("end_offset", sa.BigInteger(), nullable=True),
        sa.Column("lost", sa.BigInteger(), nullable=False),
        sa.Column("read_until", sa.Double(), nullable=False),
        sa.Column("subscribed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("topic_id", "partition", name="pk_positions"),
    )
    op.create_table(
        "reference_versions",
        sa.Column("id", ID, nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("encoder", sa.Text(), nullable=False),
        sa.Column("dialogues", sa.Integer(), nullable=False),
        sa.Column("steps", sa.JSON(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("added_at", sa.Double(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("shadow", sa.Boolean(), nullable=False),
        sa.Column("activated_at", sa.Double(), nullable=True),
        sa.Column("replaced", sa.BigInteger(), nullable=True),
        sa.Column("file", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_reference_versions"),
        sa.UniqueConstraint("sha256", name="uq_reference_versions_sha256"),
        sa.UniqueConstraint("workflow", "version", name="uq_reference_versions_workflow_version"),
    )
    op.create_table(
        "rejects",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=True),
        sa.Column("offset", sa.BigInteger(), nullable=False),
        sa.Column("excerpt", sa.Text(), nullable=False),
        sa.Column("rejected_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_rejects"),
        sa.UniqueConstraint("key", name="uq_rejects_key"),
    )
    op.create_index("ix_rejects_origin", "rejects", ["origin"], unique=False)
    op.create_index("ix_rejects_rejected_at", "rejects", ["rejected_at"], unique=False)
    op.create_table(
        "aliases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("conversation", ID, nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation"], ["conversations.id"], name="fk_aliases_conversation", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("name", "since", name="pk_aliases"),
    )
    op.create_index("ix_aliases_conversation", "aliases", ["conversation"], unique=False)
    op.create_table(
        "events",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("conversation", ID, nullable=False),
        sa.Column("timestamp", sa.Double(), nullable=True),
        sa.Column("late", sa.Boolean(), nullable=False),
        sa.Column("body", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["conversation"], ["conversations.id"], name="fk_events_conversation", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
        sa.UniqueConstraint("key", name="uq_events_key"),
    )
    op.create_index("ix_events_conversation", "events", ["conversation"], unique=False)
    op.create_table(
        "segments",
        sa.Column("id", ID, nullable=False),
        sa.Column("reference", ID, nullable=False),
        sa.Column("agent_version", sa.Text(), nullable=False),
        sa.Column("scored", sa.BigInteger(), nullable=False),
        sa.Column("last_scored_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["reference"], ["reference_versions.id"], name="fk_segments_reference"),
        sa.PrimaryKeyConstraint("id", name="pk_segments"),
        sa.UniqueConstraint("reference", "agent_version", name="uq_segments_reference_agent_version"),
    )
    op.create_table(
        "signatures",
        sa.Column("conversation", ID, autoincrement=False, nullable=False),
        sa.Column("reference", ID, nullable=False),
        sa.Column("signature", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation"], ["conversations.id"], name="fk_signatures_conversation", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["reference"], ["reference_versions.id"], name="fk_signatures_reference"),
        sa.PrimaryKeyConstraint("conversation", name="pk_signatures"),
    )
    op.create_table(
        "windows",
        sa.Column("id", ID, nullable=False),
        sa.Column("segment", ID, nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("closed_at", sa.Double(), nullable=False),
        sa.Column("alerting", sa.Boolean(), nullable=False),
        sa.Column("shadow", sa.Boolean(), nullable=False),
        sa.Column("flowkl_published", sa.Double(), nullable=True),
        sa.Column("verdict", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["segment"], ["segments.id"], name="fk_windows_segment"),
        sa.PrimaryKeyConstraint("id", name="pk_windows"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_windows_segment_id", "windows", ["segment", "id"], unique=False)
    op.create_table(
        "alerts",
        sa.Column("segment", ID, autoincrement=False, nullable=False),
        sa.Column("firing", sa.Boolean(), nullable=False),
        sa.Column("streak", sa.Double(), nullable=False),
        sa.Column("fired_at", sa.Double(), nullable=True),
        sa.Column("last_window", ID, nullable=False),
        sa.Column("last_judged_window", ID, nullable=True),
        sa.Column("last_drifted_window", ID, nullable=True),
        sa.ForeignKeyConstraint(
            ["last_drifted_window"], ["windows.id"], name="fk_alerts_last_drifted_window"
        ),
        sa.ForeignKeyConstraint(["last_judged_window"], ["windows.id"], name="fk_alerts_last_judged_window"),
        sa.ForeignKeyConstraint(["last_window"], ["windows.id"], name="fk_alerts_last_window"),
        sa.ForeignKeyConstraint(["segment"], ["segments.id"], name="fk_alerts_segment"),
        sa.PrimaryKeyConstraint("segment", name="pk_alerts"),
    )
    op.create_table(
        "scores",
        sa.Column("id", ID, nullable=False),
        sa.Column("conversation", ID, nullable=False),
        sa.Column("segment", ID, nullable=False),
        sa.Column("window", ID, nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=False),
        sa.Column("scored_at", sa.Double(), nullable=False),
        sa.Column("published_likelihood", sa.Double(), nullable=False),
        sa.Column("score", sa.JSON(), nullable=False),
        sa.Column("shadow", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation"], ["conversations.id"], name="fk_scores_conversation", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["segment"], ["segments.id"], name="fk_scores_segment"),
        sa.ForeignKeyConstraint(["window"], ["windows.id"], name="fk_scores_window"),
        sa.PrimaryKeyConstraint("id", name="pk_scores"),
        sa.UniqueConstraint("conversation", "segment", name="uq_scores_conversation_segment"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_scores_window_segment_finished_at", "scores", ["window", "segment", "finished_at"], unique=False
    )
    op.bulk_insert(installation, [{"id": 1, "hash_secret": secrets.token_bytes(32), "next_conversation": 1}])
