"""Holds that end, requests that are sent again, and the masking of what earlier releases stored."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("rejects", sa.Column("timestamp", sa.Double()))
    op.add_column("rejects", sa.Column("held_since", sa.Double()))
    op.create_index("ix_rejects_held_since", "rejects", ["held_since"])
    # From now, or the upgrade would end every older hold at once.
    holding = "received_at IS NOT NULL AND conversation_id IS NOT NULL"
    op.execute(f"UPDATE rejects SET held_since = {time.time()} WHERE {holding}")
    op.add_column(
        "rule_checks", sa.Column("is_final", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.create_table(
        "request_records",
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("mark", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("rejected", sa.Boolean(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("request", "mark", name="pk_request_records"),
    )
    op.create_index("ix_request_records_mark", "request_records", ["mark"])
    op.create_index("ix_request_records_received_at", "request_records", ["received_at"])
    op.create_table(
        "backfills",
        sa.Column("table", sa.Text(), nullable=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("table", name="pk_backfills"),
    )
    # With no upper bound, since an older service may go on writing until a new one starts.
    for table in ("reference_versions", "rejects", "conversations"):
        op.execute(f"INSERT INTO backfills SELECT '{table}', {2**62} FROM {table} LIMIT 1")
