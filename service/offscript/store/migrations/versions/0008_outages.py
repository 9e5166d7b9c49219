"""The last record that was read of each partition."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("positions", sa.Column("last_read", sa.JSON(none_as_null=True)))
