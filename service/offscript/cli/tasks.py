"""Labelled dialogues named on the command line, by workflow."""

from collections.abc import Sequence
from pathlib import Path

from offscript.cli.console import note
from offscript.cli.inputs import describe_paths, records_in, report
from offscript.evaluation.datasets import read_examples
from offscript.evaluation.examples import Example, Task, tasks_of
from offscript.evaluation.splicing import shared_words
from offscript.references.conditions import Sieve
from offscript.starters import STARTER_WORKFLOWS, starter_set
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.reading import Account

# Unrelated workflows in one language share about half of their running words.
SAME_LANGUAGE_SHARE = 0.3


def examples_in(paths: Sequence[Path], mapping: LogMapping, sieve: Sieve | None = None) -> list[Example]:
    """With a sieve, they come with the fields that it needs, for the caller to pass them through it."""
    account, sieve = Account(), sieve or Sieve()
    examples = read_examples(
        paths, lambda path: sieve.watching(records_in([path], mapping)), sieve.widened(mapping), account
    )
    report(account, describe_paths(paths), anything_read=bool(examples))
    return examples


def tasks_in(paths: Sequence[Path], mapping: LogMapping) -> list[Task]:
    return tasks_of(examples_in(paths, mapping))


def one_workflow(tasks: list[Task], workflow: str | None) -> list[Task]:
    """All of them, if none is named."""
    chosen = [task for task in tasks if workflow in (None, task.name)]
    if not chosen:
        raise OffscriptError(
            f"No dialogue has the workflow {workflow!r}; found {[t.name for t in tasks][:30]}."
        )
    return chosen


def donors_for(
    tasks: Sequence[Task], every: Sequence[Task], files: Sequence[Path] | None, mapping: LogMapping
) -> list[list[Conversation]]:
    """For each task: the dialogues in `files`, else the input's other workflows, else a starter set."""
    if files:
        return [[c for task in tasks_in(files, mapping) for c in task.correct]] * len(tasks)
    others = ([c for other in every if other is not task for c in other.correct] for task in tasks)
    return [donors or _starter_donors(task) for task, donors in zip(tasks, others, strict=True)]


def _starter_donors(task: Task) -> list[Conversation]:
    """Only in the task's own language, since a switch of language is far easier to catch than a fork."""
    starters = {name: starter_set(name).reference for name in STARTER_WORKFLOWS}
    shared = {name: shared_words(task.correct, dialogues) for name, dialogues in starters.items()}
    if shared[name := min(shared, key=shared.__getitem__)] >= SAME_LANGUAGE_SHARE:
        note(
            f"The WIC, GR and CSC forks borrow from the starter workflow {name}; --donors FILE gives another."
        )
        return starters[name]
    note(
        "With one workflow, the WIC, GR and CSC forks are spliced from its own least usual turns, "
        "and are subtler than real ones. --donors FILE adds another workflow in the same language.",
        style="yellow",
    )
    return []
