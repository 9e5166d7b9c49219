"""Open the service's database for a command. The store is slow to import, so only such commands do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from offscript.settings import Settings

if TYPE_CHECKING:
    from offscript.pipeline.curator import Curator
    from offscript.store.database import Database


@contextmanager
def database_of(settings: Settings, *, may_create: bool = False) -> Iterator["Database"]:
    from offscript.store.database import existing_database

    # A database that nobody named and that is not there is a command run in the wrong folder.
    is_named = "database" in settings.model_fields_set
    with existing_database(settings.database_url, may_create=may_create and is_named) as database:
        yield database


@contextmanager
def curator_of(settings: Settings, *, may_create: bool = False) -> Iterator[tuple["Database", "Curator"]]:
    from offscript.pipeline.curator import Curator
    from offscript.pipeline.library import Library

    with database_of(settings, may_create=may_create) as database:
        yield database, Curator(database, Library(database, settings))
