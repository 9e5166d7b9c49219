"""Outages, signs of life, and the last record that was read of each partition."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("positions", sa.Column("last_read", sa.JSON(none_as_null=True)))
    op.add_column("positions", sa.Column("seen_at", sa.Double()))
    op.add_column("positions", sa.Column("leader_epoch", sa.Integer()))
    op.add_column("installation", sa.Column("served_at", sa.Double()))
    op.add_column("installation", sa.Column("topics_wanted_at", sa.Double()))
    op.create_table(
        "outages",
        sa.Column("clock", sa.Text(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("began_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("clock", "ended_at", name="pk_outages"),
    )
    # Earlier releases gave no sign of life, so the upgrade's outage counts from the last trace of their work.
    latest = "SELECT max(last_event_at) FROM conversations WHERE status = 'open' AND clock = 'database'"
    op.execute(f"UPDATE installation SET served_at = ({latest}), topics_wanted_at = {time.time()}")
    op.execute("UPDATE positions SET seen_at = read_until WHERE subscribed AND read_until > 0")
