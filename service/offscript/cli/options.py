"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Files = Annotated[
    list[Path],
    Argument(
        metavar="FILE...",
        help="Logs or dialogues: files, folders, or - for standard input.",
        show_default=False,
    ),
]
Config = Annotated[Path | None, Option(envvar="OFFSCRIPT_CONFIG", help="Settings, as YAML or TOML.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of the files, such as windows-1250.", show_default="detected")
]
EncoderName = Annotated[str | None, Option("--encoder", metavar="MODEL", help="A model's name or folder.")]
Kafka = Annotated[list[str] | None, Option(metavar="HOST:PORT", help="A broker; repeat it, or use commas.")]
Topic = Annotated[list[str] | None, Option(metavar="NAME", help="The topic with the agent's logs.")]
Port = Annotated[int | None, Option(help="The HTTP port.", show_default="8000")]
Threshold = Annotated[float | None, Option(help="A fixed FlowKL threshold.", show_default="calibrated")]
Workflow = Annotated[str | None, Option(metavar="NAME", help="Take only conversations of this workflow.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Database = Annotated[
    str | None, Option(metavar="URL", help="SQLite or PostgreSQL.", show_default="sqlite:///offscript.db")
]
AgentVersion = Annotated[str | None, Option(metavar="VERSION", help="Take only this version of the agent.")]
Since = Annotated[
    str | None, Option(metavar="TIME", help="From this date and time (UTC), or age such as 7d.")
]
Until = Annotated[str | None, Option(metavar="TIME", help="Up to this date and time, or age.")]
OptionalFiles = Annotated[list[Path] | None, Argument(metavar="[FILE]...", show_default=False)]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a report that needs no network.")]
ReferenceFile = Annotated[Path | None, Option(help="The reference file.")]
Window = Annotated[int | None, Option(help="Conversations in a window.", show_default="100")]
Donors = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Dialogues of another workflow, to splice in.")
]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
RulesFile = Annotated[Path | None, Option("--rules", help="A file of declared rules.")]
