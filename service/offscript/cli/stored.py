"""Open the service's database for a command. The store is slow to import, so only such commands do."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from offscript.settings import Settings

if TYPE_CHECKING:
    from offscript.bootstrap import Parts


def reading(settings: Settings) -> AbstractContextManager["Parts"]:
    from offscript.bootstrap import open_for_command

    return open_for_command(settings, writes=False)


def writing(settings: Settings, *, may_create: bool = False) -> AbstractContextManager["Parts"]:
    from offscript.bootstrap import open_for_command

    return open_for_command(settings, writes=True, may_create=may_create)
