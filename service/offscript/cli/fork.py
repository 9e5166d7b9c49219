"""`fork`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Annotated

from typer import Option

from offscript.cli import options
from offscript.cli.console import note, plural, progress_bar, say
from offscript.cli.inputs import check_output
from offscript.cli.tasks import donors_for, one_workflow, tasks_in
from offscript.evaluation.examples import FORK_TYPES, fork_id, fork_turns
from offscript.evaluation.fork_file import ForkFile
from offscript.evaluation.prompting import Chat, prompted_fork
from offscript.evaluation.splicing import Splicer
from offscript.settings import load_settings
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.text import file_text


def fork(
    files: options.Files,
    out: Annotated[Path, Option(help="JSON Lines. A run that was interrupted goes on from here.")],
    sources: Annotated[
        int | None, Option(min=1, help="Dialogues to fork in each workflow.", show_default="all")
    ] = None,
    workflow: options.Workflow = None,
    donors: options.Donors = None,
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible API, up to /v1.")
    ] = None,
    model: Annotated[str | None, Option(help="The model to ask there.")] = None,
    prompt: Annotated[Path | None, Option(metavar="FILE", help="Your agent's system prompt.")] = None,
    timeout: Annotated[float, Option(min=0.01, help="Seconds to wait for one reply.")] = 120,
    retries: Annotated[int, Option(min=0)] = 5,
    max_tokens: Annotated[int, Option(min=1, help="Of one reply.")] = 200,
    seed: options.Seed = 0,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Make labelled forks of correct dialogues, in four types and at four positions."""
    if (endpoint is None) != (model is None) or (prompt and not endpoint) or (donors and endpoint):
        raise OffscriptError(
            "--endpoint and --model go together; --prompt needs them, and --donors does not."
        )
    mapping = load_settings(config, encoding=encoding).mapping
    check_output(out, [*files, *(donors or [])])
    every = tasks_in(files, mapping)
    tasks = [task for task in one_workflow(every, workflow) if task.correct]
    if not tasks:
        raise OffscriptError("Found no finished, correct dialogue with an agent's turn to fork.")
    chosen = [Random(seed).sample(task.correct, len(task.correct))[:sources] for task in tasks]
    file = ForkFile(out, f"{'splicing' if model is None else f'the model {model}'}, seed {seed}")
    before = len(file.done)
    if endpoint is None or model is None:
        for task, own, others in zip(tasks, chosen, donors_for(tasks, every, donors, mapping), strict=True):
            splicer = Splicer(task.correct, others, seed)
            for made in (made for source in own for made in splicer.forks(source)):
                if (made.conversation.workflow, made.conversation.conversation_id) not in file.done:
                    file.add(made)
    else:
        from offscript.evaluation.endpoint import Endpoint

        client = Endpoint(
            endpoint, model, os.environ.get("OFFSCRIPT_FORK_API_KEY"), timeout, retries, max_tokens
        )
        _ask(client.chat, [source for own in chosen for source in own], file, seed, _text_of(prompt))
    kept = f", beside {before:,} that it already held" if before else ""
    say(f"Wrote {plural(len(file.done) - before, 'fork')} to {out}{kept}.")


def _ask(chat: Chat, sources: Sequence[Conversation], file: ForkFile, seed: int, prompt: str | None) -> None:
    wanted = list(_still_wanted(sources, file))
    try:
        with progress_bar("Forking") as progress:
            for done, (source, kind, position, turn) in enumerate(wanted, 1):
                file.add(prompted_fork(source, kind, position, turn, chat, seed=seed, prompt=prompt))
                progress(done, len(wanted))
    except (OffscriptError, KeyboardInterrupt):
        if file.done:
            note(f"Kept {plural(len(file.done), 'fork')}; the same command goes on from there.")
        raise


def _still_wanted(
    sources: Sequence[Conversation], file: ForkFile
) -> Iterator[tuple[Conversation, str, int, int]]:
    for source in sources:
        for kind in FORK_TYPES:
            for position, turn in fork_turns(source).items():
                if (source.workflow, fork_id(source.conversation_id, kind, position)) not in file.done:
                    yield source, kind, position, turn


def _text_of(file: Path | None) -> str | None:
    try:
        return None if file is None else file_text(file.read_bytes()).strip() or None
    except (OSError, UnicodeDecodeError) as error:
        raise OffscriptError(
            f"Cannot read {file}: {getattr(error, 'strerror', 'it is not UTF-8')}."
        ) from None
