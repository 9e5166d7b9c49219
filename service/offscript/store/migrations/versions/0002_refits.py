"""Say which detector made each reference version. Copies of the release before can go on running."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("reference_versions", sa.Column("format", sa.Integer(), nullable=False, server_default="2"))
    op.add_column("reference_versions", sa.Column("refitted_as", sa.BigInteger(), nullable=True))
