"""Arguments that several commands share, and the options that are settings."""

import inspect
from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from offscript.cli.console import output
from offscript.operations.exports import Format
from offscript.settings import Settings, load_settings
from offscript_consumers.formats.values import storable

LARGEST_ID = 2**63 - 1
_FILES = "Logs or dialogues: files, folders, or - for standard input."
Files = Annotated[list[Path], Argument(metavar="FILE...", help=_FILES)]
OptionalFiles = Annotated[list[Path] | None, Argument(metavar="[FILE]...")]
ReferenceName = Annotated[str, Argument(help="The reference's name.")]
Version = Annotated[int | None, Argument(show_default="the active one")]
Workflow = Annotated[str | None, Option(metavar="NAME", help="Take only conversations of this workflow.")]
AgentVersion = Annotated[str | None, Option(metavar="VERSION", help="Take only this version of the agent.")]
Since = Annotated[str | None, Option(metavar="TIME", help="From this date and time (UTC), or age like 7d.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Up to this date and time, or age.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a report that needs no network.")]
ExportFormat = Annotated[Format, Option("--format", help="JSON Lines, CSV, or XLSX for a spreadsheet.")]
EndpointUrl = Annotated[str | None, Option(metavar="URL", help="An OpenAI-style API, up to /v1.")]
Model = Annotated[str | None, Option(help="The model to ask there.")]
Timeout = Annotated[float, Option(min=0.01, help="Seconds to wait for one reply.")]
MaxTokens = Annotated[int, Option(min=1, help="Of one reply.")]

Database = Annotated[str | None, Option(metavar="URL", help="SQLite (./offscript.db) or PostgreSQL.")]
EncoderName = Annotated[str | None, Option("--encoder", metavar="MODEL", help="A model's name or folder.")]
Kafka = Annotated[list[str] | None, Option(metavar="HOST:PORT", help="A broker; repeat it, or use commas.")]
Topic = Annotated[list[str] | None, Option(metavar="NAME", help="The topic with the agent's logs.")]
Port = Annotated[int | None, Option(help="The HTTP port.", show_default="8000")]
_OPEN = Option("--allow-unauthenticated", help="Listen beyond loopback without any token.")
# The options that a command may offer by name. All but `json` are settings.
_OFFERED = {
    "json": Annotated[bool | None, Option("--json", help="Print the result as JSON.")],
    "reference": Annotated[list[Path] | None, Option(help="A reference file; `serve` takes several.")],
    "rules": Annotated[list[Path] | None, Option(help="A rules file; repeat it for each workflow.")],
    "kafka": Kafka,
    "topic": Topic,
    "database": Database,
    "host": Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")],
    "port": Port,
    "allow_unauthenticated": Annotated[bool | None, _OPEN],
    "window": Annotated[int | None, Option(help="Conversations in a window.", show_default="100")],
    "threshold": Annotated[float | None, Option(help="A fixed FlowKL threshold.", show_default="calibrated")],
    "encoder": EncoderName,
    "encoding": Annotated[str | None, Option(metavar="NAME", help="Of the files, such as windows-1250.")],
    "config": Annotated[Path | None, Option(envvar="OFFSCRIPT_CONFIG", help="Settings, as YAML or TOML.")],
}

Command = Callable[..., None]


def with_settings(names: str) -> Callable[[Command], Command]:
    """Adds `--config` and each of the named options, and passes the loaded settings first.

    A command that must know whether such an option was given declares it too.
    """
    offered = [*names.split(), "config"]

    def decorate(command: Command) -> Command:
        own = dict(list(inspect.signature(command).parameters.items())[1:])

        def run(**given: Any) -> None:
            settings = load_settings(**{name: given[name] for name in offered if name != "json"})
            with output(is_json=bool(given.get("json"))):
                command(settings, **{name: given[name] for name in own})

        added = (Parameter(n, Parameter.KEYWORD_ONLY, default=None, annotation=_OFFERED[n]) for n in offered)
        every = [*own.values(), *(parameter for parameter in added if parameter.name not in own)]
        run.__module__, run.__doc__ = command.__module__, command.__doc__
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        return run

    return decorate


def on_database(names: str = "", *, may_create: bool = False) -> Callable[[Command], Command]:
    """As `with_settings`, but adds `--database` too, and passes the opened parts first."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(settings: Settings, **given: Any) -> None:
            # The store is slow to import, so only these commands do.
            from offscript.bootstrap import open_for_command

            with open_for_command(settings, may_create=may_create) as parts:
                command(parts, **{k: storable(v) if isinstance(v, str) else v for k, v in given.items()})

        return with_settings(f"database {names}")(run)

    return decorate
