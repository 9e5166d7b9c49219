"""Alembic's entry point. `Database.migrate` owns the connection and its transaction."""

from alembic import context

from offscript.store.database import VERSION_TABLE
from offscript.store.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
