"""Whose record a reject is, visits under one id, logs that began anew, and deletions from references."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for name in ("conversation_id", "record_mark", "turn_mark"):
        op.add_column("rejects", sa.Column(name, sa.Text()))
    op.add_column("rejects", sa.Column("received_at", sa.Double()))
    op.add_column("rejects", sa.Column("rank", sa.BigInteger()))
    op.create_index("ix_rejects_conversation_id", "rejects", ["conversation_id"])
    op.create_index("ix_rejects_record_mark", "rejects", ["record_mark"])
    op.add_column("conversations", sa.Column("mark", sa.Text()))
    op.add_column(
        "conversations", sa.Column("characters", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.add_column(
        "reference_versions", sa.Column("redactions", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("positions", sa.Column("reused_below", sa.BigInteger(), nullable=False, server_default="0"))
