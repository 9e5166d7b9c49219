"""Labelled dialogues named on the command line, by workflow."""

from collections.abc import Sequence
from pathlib import Path

from offscript.cli.console import note
from offscript.cli.inputs import describe_paths, records_in, report
from offscript.evaluation.datasets import read_examples
from offscript.evaluation.examples import Example, Task, tasks_of
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.dialect import Dialect
from offscript_consumers.sources.reading import Account


def examples_in(paths: Sequence[Path], dialect: Dialect) -> list[Example]:
    account = Account()
    examples = read_examples(paths, lambda path: records_in([path], dialect), dialect, account)
    report(account, describe_paths(paths), anything_read=bool(examples))
    return examples


def tasks_in(paths: Sequence[Path], dialect: Dialect) -> list[Task]:
    return tasks_of(examples_in(paths, dialect))


def one_workflow(tasks: list[Task], workflow: str | None) -> list[Task]:
    """All of them, if none is named."""
    chosen = [task for task in tasks if workflow in (None, task.name)]
    if not chosen:
        raise OffscriptError(
            f"No dialogue has the workflow {workflow!r}; found {[t.name for t in tasks][:30]}."
        )
    return chosen


def donors_for(
    tasks: Sequence[Task], every: Sequence[Task], files: Sequence[Path] | None, dialect: Dialect
) -> list[list[Conversation]]:
    """For each task: the dialogues in `files`, or else those of the input's other workflows."""
    if files:
        return [[c for task in tasks_in(files, dialect) for c in task.correct]] * len(tasks)
    donors = [[c for other in every if other is not task for c in other.correct] for task in tasks]
    if not all(donors):
        note(
            "With one workflow, the WIC, GR and CSC forks are spliced from its own least usual turns, "
            "and are subtler than real ones. --donors FILE adds another workflow in the same language.",
            style="yellow",
        )
    return donors
