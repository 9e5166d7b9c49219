"""Rules on values, checks of open conversations, and the events that wait to be published."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("violations", sa.Column("detail", sa.Text()))
    op.add_column("violations", sa.Column("judged", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column(
        "rule_tallies", sa.Column("not_judged", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.add_column("rule_tallies", sa.Column("nearest", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("rule_tallies", sa.Column("last_not_judged_at", sa.Double()))
    op.add_column("conversations", sa.Column("watch_at", sa.Double()))
    op.add_column("conversations", sa.Column("told", sa.JSON(none_as_null=True)))
    op.create_index(
        "ix_conversations_status_clock_watch_at", "conversations", ["status", "clock", "watch_at"]
    )
    op.add_column("violations", sa.Column("mark", sa.Text()))
    op.add_column("violations", sa.Column("definition", sa.Text()))
    op.execute(
        "UPDATE violations SET definition = (SELECT t.definition FROM rule_tallies t WHERE "
        "t.workflow = violations.workflow AND t.agent_version = violations.agent_version "
        "AND t.rule = violations.rule)"
    )
    op.add_column("incidents", sa.Column("told", sa.Text()))
    # An upgrade publishes no history.
    op.execute("UPDATE incidents SET told = CASE WHEN resolved_at IS NULL THEN 'opened' ELSE 'resolved' END")
    conversation = sa.ForeignKey("conversations.id", name="fk_outbox_conversation", ondelete="CASCADE")
    op.create_table(
        "outbox",
        sa.Column("id", Id),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("conversation", Id, conversation, index=True),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.Column("detail", sa.JSON(none_as_null=True)),
        sa.Column("arrived_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("next_at", sa.Double(), nullable=False, server_default="0", index=True),
        sa.PrimaryKeyConstraint("id", name="pk_outbox"),
        sa.Index("ix_outbox_destination_id", "destination", "id"),
        # A new event must not take the id of one that was deleted while it was under way.
        sqlite_autoincrement=True,
    )
