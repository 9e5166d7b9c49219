"""`reference build`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from offscript.cli import options
from offscript.cli.console import note, progress_bar, say
from offscript.cli.inputs import conversations_in, of_one_workflow
from offscript.cli.reference_report import say_quality
from offscript.encoding.loading import load_encoder
from offscript.references.building import build_reference
from offscript.references.files import save_reference
from offscript.references.quality import assess
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError

reference_commands = Typer(no_args_is_help=True, help="Make and manage references.")


@reference_commands.command()
def build(
    files: options.Files,
    name: Annotated[str, Option(help="The workflow that the reference will judge.")],
    out: Annotated[Path, Option(help="Where to write the reference.")],
    workflow: options.Workflow = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
) -> None:
    """Learn a procedure from correct dialogues."""
    settings = load_settings(config, encoder=encoder)
    if out.is_dir() or not out.resolve().parent.is_dir():
        raise OffscriptError(f"Cannot write {out}: --out must name a file in a folder that exists.")
    if out.resolve() in (file.resolve() for file in files):
        raise OffscriptError(f"Writing {out} would replace your dialogues: choose another --out.")
    conversations = of_one_workflow(conversations_in(files, settings.mapping), workflow)
    with progress_bar("Embedding turns") as progress:
        model = None if settings.encoder is None else load_encoder(settings.encoder)
        reference = build_reference(conversations, encoder=model, name=name, progress=progress)
    save_reference(reference, out)
    used = len(reference._conversations)
    say(f"Wrote {out}: the reference {name!r}, from {used:,} dialogues.")
    say_quality(assess(reference, settings.strictness, settings.window), settings.window)
    if used < len(conversations):
        note(f"Left out {len(conversations) - used:,} that are unfinished or have no agent turn.")
    if (named := conversations[0].workflow) not in (None, name):
        note(f"Traffic with the workflow {named!r} needs a reference with --name {named}.", style="yellow")
