"""Marks on conversations and changes, and the names of steps."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "conversation_marks",
        sa.Column("conversation", ID, autoincrement=False, nullable=False),
        sa.Column("conversation_id", sa.Text(), nullable=False),
        sa.Column("mark", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("marked_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("conversation", name="pk_conversation_marks"),
        sa.ForeignKeyConstraint(
            ["conversation"], ["conversations.id"], "fk_conversation_marks_conversation", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "change_marks",
        sa.Column("id", ID, nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("change", sa.JSON(), nullable=False),
        sa.Column("mark", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("marked_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_change_marks"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "step_names",
        sa.Column("id", ID, nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("is_tool", sa.Boolean(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("named_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_step_names"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "step_matches",
        sa.Column("id", ID, nullable=False),
        sa.Column("reference", ID, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_step_matches"),
        sa.ForeignKeyConstraint(["reference"], ["reference_versions.id"], "fk_step_matches_reference"),
    )
    op.create_index("ix_step_matches_reference", "step_matches", ["reference"])
