"""Incidents, and the conversations during each."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "incidents",
        sa.Column("id", ID, nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("agent_version", sa.Text(), nullable=False),
        sa.Column("reference", ID, nullable=False),
        sa.Column("window", sa.BigInteger(), nullable=True),
        sa.Column("began_at", sa.Double(), nullable=False),
        sa.Column("last_affected_at", sa.Double(), nullable=True),
        sa.Column("fired_at", sa.Double(), nullable=False),
        sa.Column("resolved_at", sa.Double(), nullable=True),
        sa.Column("ending", sa.Text(), nullable=True),
        sa.Column("faults", sa.JSON(), nullable=False),
        sa.Column("conversations", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_incidents"),
        sa.ForeignKeyConstraint(["reference"], ["reference_versions.id"], "fk_incidents_reference"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_incidents_workflow_agent_version_id", "incidents", ["workflow", "agent_version", "id"]
    )
    op.create_index("ix_incidents_resolved_at", "incidents", ["resolved_at"])
    op.create_table(
        "incident_members",
        sa.Column("incident", ID, nullable=False),
        sa.Column("conversation", sa.BigInteger(), nullable=False),
        sa.Column("score", ID, nullable=False),
        sa.Column("logged_at", sa.Double(), nullable=False),
        sa.Column("fault", sa.Integer(), nullable=True),
        sa.Column("turn", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("incident", "conversation", name="pk_incident_members"),
        sa.ForeignKeyConstraint(
            ["incident"], ["incidents.id"], "fk_incident_members_incident", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["score"], ["scores.id"], "fk_incident_members_score", ondelete="CASCADE"),
    )
    op.create_index("ix_incident_members_score", "incident_members", ["score"])
