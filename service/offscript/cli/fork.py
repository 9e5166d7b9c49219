"""`fork`, and the choice of dialogues and donors that `evaluate` shares."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Annotated

from typer import Option

from offscript.cli import options
from offscript.cli.console import note, plural, progress_bar, say, warn
from offscript.cli.inputs import check_output, examples_in
from offscript.evaluation.endpoint import Endpoint
from offscript.evaluation.examples import Fork, Task, planned_forks, tasks_of
from offscript.evaluation.prompting import prompted_fork
from offscript.evaluation.splicing import Splicer, shared_words
from offscript.settings import load_settings
from offscript.starters import STARTER_WORKFLOWS, starter_set
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.text import file_text

# Unrelated workflows in one language share about half of their running words.
SAME_LANGUAGE_SHARE = 0.3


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
    every = tasks_of(examples_in(files, mapping))
    tasks = [task for task in one_workflow(every, workflow) if task.correct]
    if not tasks:
        raise OffscriptError("Found no finished, correct dialogue with an agent's turn to fork.")
    chosen = {task.name: Random(seed).sample(task.correct, len(task.correct))[:sources] for task in tasks}
    file = _ForkFile(out, f"{'splicing' if model is None else f'the model {model}'}, seed {seed}")
    before = len(file.done)
    if endpoint is None or model is None:
        for task, others in zip(tasks, donors_for(tasks, every, donors, mapping), strict=True):
            splicer = Splicer(task.correct, others, seed)
            for made in (made for source in chosen[task.name] for made in splicer.forks(source)):
                if (made.conversation.workflow, made.label.fork_id) not in file.done:
                    file.add(made)
    else:
        key, text = os.environ.get("OFFSCRIPT_FORK_API_KEY"), _text_of(prompt)
        chat = Endpoint(endpoint, model, key, timeout, retries, max_tokens).chat
        planned = ((c, label) for task in tasks for c in chosen[task.name] for label in planned_forks(c))
        wanted = [(c, label) for c, label in planned if (c.workflow, label.fork_id) not in file.done]
        try:
            with progress_bar("Forking") as progress:
                for done, (source, label) in enumerate(wanted, 1):
                    file.add(prompted_fork(source, label, chat, seed=seed, prompt=text))
                    progress(done, len(wanted))
        except (OffscriptError, KeyboardInterrupt):
            if file.done:
                note(f"Kept {plural(len(file.done), 'fork')}; the same command goes on from there.")
            raise
    kept = f", beside {before:,} that it already held" if before else ""
    say(f"Wrote {plural(len(file.done) - before, 'fork')} to {out}{kept}.")


class _ForkFile:
    """A line for each fork, so that an interrupted run can go on. Every line must have the same `maker`."""

    def __init__(self, path: Path, maker: str) -> None:
        self._path, self._maker = path, maker
        try:
            *lines, unfinished = (path.read_bytes() if path.exists() else b"").split(b"\n")
            rows = [json.loads(line) for line in lines]
            self.done = {(row.get("workflow"), row["conversation_id"]) for row in rows}
            is_ours = b'{"made_by"'.startswith(unfinished[:10]) and all(r["made_by"] == maker for r in rows)
        except (OSError, AttributeError, LookupError, TypeError, ValueError):
            is_ours = False
        if not is_ours:
            raise OffscriptError(f"{path} holds something other than forks by {maker}: choose another --out.")
        self._length = sum(len(line) + 1 for line in lines)

    def add(self, made: Fork) -> None:
        label = made.label
        labels = {"source": label.source, "type": label.type, "k": label.position, "variant": label.variant}
        row = {"made_by": self._maker, **labels, "fork_turn_index": label.turn, **made.conversation.as_json()}
        try:
            with self._path.open("ab") as file:
                # An interruption may have left half a line.
                file.truncate(self._length)
                self._length += file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
        except OSError as error:
            raise OffscriptError(f"Cannot write {self._path}: {error.strerror}.") from None
        self.done.add((made.conversation.workflow, label.fork_id))


def one_workflow(tasks: list[Task], workflow: str | None) -> list[Task]:
    """Every task, if no workflow is named."""
    if chosen := [task for task in tasks if workflow in (None, task.name)]:
        return chosen
    raise OffscriptError(f"No dialogue has the workflow {workflow!r}; found {[t.name for t in tasks][:30]}.")


def donors_for(
    tasks: Sequence[Task], every: Sequence[Task], files: Sequence[Path] | None, mapping: LogMapping
) -> list[list[Conversation]]:
    """For each task: the dialogues in `files`, else the input's other workflows, else a starter set."""
    if files:
        return [[c for task in tasks_of(examples_in(files, mapping)) for c in task.correct]] * len(tasks)
    return [[c for o in every if o is not task for c in o.correct] or _starter_donors(task) for task in tasks]


def _starter_donors(task: Task) -> list[Conversation]:
    """Only in the task's language, since a switch of language is far easier to catch than a fork."""
    starters = {name: starter_set(name).reference for name in STARTER_WORKFLOWS}
    share, name = min((shared_words(task.correct, dialogues), name) for name, dialogues in starters.items())
    if share >= SAME_LANGUAGE_SHARE:
        note(
            f"The WIC, GR and CSC forks borrow from the starter workflow {name}; --donors FILE gives another."
        )
        return starters[name]
    warn(
        "With one workflow, the WIC, GR and CSC forks are spliced from its own least usual turns, "
        "and are subtler than real ones. --donors FILE adds another workflow in the same language."
    )
    return []


def _text_of(file: Path | None) -> str | None:
    try:
        return None if file is None else file_text(file.read_bytes()).strip() or None
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise OffscriptError(f"Cannot read {file}: {cause}.") from None
