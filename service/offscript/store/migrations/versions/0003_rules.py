"""Declared rules, and their violations."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _of_conversation(table: str) -> sa.ForeignKeyConstraint:
    name = f"fk_{table}_conversation"
    return sa.ForeignKeyConstraint(["conversation"], ["conversations.id"], name=name, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "rule_versions",
        sa.Column("id", ID, nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("added_at", sa.Double(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("offered", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_rule_versions"),
        sa.UniqueConstraint("workflow", "version", name="uq_rule_versions_workflow_version"),
    )
    op.create_table(
        "rule_tallies",
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("agent_version", sa.Text(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("violations", sa.BigInteger(), nullable=False),
        sa.Column("last_checked_at", sa.Double(), nullable=False),
        sa.Column("recent", sa.JSON(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("occurred", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("workflow", "agent_version", "rule", name="pk_rule_tallies"),
    )
    op.create_table(
        "violations",
        sa.Column("id", ID, nullable=False),
        sa.Column("conversation", ID, nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("agent_version", sa.Text(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("checked_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_violations"),
        _of_conversation("violations"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_violations_conversation", "violations", ["conversation"])
    op.create_index("ix_violations_rule_id", "violations", ["rule", "id"])
    op.create_table(
        "rule_checks",
        sa.Column("conversation", ID, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("conversation", name="pk_rule_checks"),
        _of_conversation("rule_checks"),
    )
