"""The values that a violation quotes, and the calls at which a rule could not be judged."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("violations", sa.Column("detail", sa.Text()))
    op.add_column("violations", sa.Column("judged", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column(
        "rule_tallies", sa.Column("not_judged", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.add_column("rule_tallies", sa.Column("nearest", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("rule_tallies", sa.Column("last_not_judged_at", sa.Double()))
