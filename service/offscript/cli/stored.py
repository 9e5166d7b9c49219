"""Open the service's database for a command. The store is slow to import, so only such commands do."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from offscript.cli import options
from offscript.settings import Settings, load_settings
from offscript_consumers.formats.fields import storable

if TYPE_CHECKING:
    from offscript.bootstrap import Parts

Command = Callable[..., None]
_SETTINGS = {
    "database": options.Database,
    "encoder": options.EncoderName,
    "encoding": options.Encoding,
    "config": options.Config,
}


def opened(settings: Settings, *, may_create: bool = False) -> AbstractContextManager["Parts"]:
    from offscript.bootstrap import open_for_command

    return open_for_command(settings, may_create=may_create)


def on_database(*extra: str, may_create: bool = False) -> Callable[[Command], Command]:
    """Adds `--database`, `--config` and the `extra` options, and passes the opened parts first."""
    names = [name for name in _SETTINGS if name in ("database", "config", *extra)]

    def decorate(command: Command) -> Command:
        def run(**given: Any) -> None:
            settings = load_settings(**{name: given.pop(name) for name in names})
            with opened(settings, may_create=may_create) as parts:
                command(
                    parts,
                    **{name: storable(own) if isinstance(own, str) else own for name, own in given.items()},
                )

        own = list(inspect.signature(command).parameters.values())[1:]
        own += [
            inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_SETTINGS[n])
            for n in names
        ]
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        run.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        return run

    return decorate
