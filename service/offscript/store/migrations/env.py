"""Alembic's entry point. `Database.migrate` owns the connection and its transaction."""

from alembic import context

from offscript.store.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    # The database may be shared with another application that uses Alembic.
    version_table="offscript_schema_version",
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
