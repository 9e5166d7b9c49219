"""The terminal. Results go to standard output, and everything else to standard error."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

NO_DRIFT, DRIFT, ERROR, TOO_LITTLE_DATA = 0, 1, 2, 3

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Markup is off, so that users' text stays text.
_out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
_err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def say(line: str = "", *, style: str | None = None) -> None:
    _out.print(_CONTROL.sub(" ", line), style=style)


def note(line: str, *, style: str | None = None) -> None:
    _err.print(_CONTROL.sub(" ", line), style=style)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    columns = (TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(*columns, console=_err)
    task = progress.add_task(label, total=None)

    def report(done: int, total: int) -> None:
        # Started by the first report, so that an early error stands alone.
        progress.start()
        progress.update(task, completed=done, total=total)

    try:
        yield report
    finally:
        if progress.live.is_started:
            progress.stop()
