"""The terminal. Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from offscript.views import as_json
from offscript_consumers.errors import OffscriptError

NO_DRIFT, DRIFT, ERROR, TOO_LITTLE_DATA = 0, 1, 2, 3
# What a shell reports for a command whose pipe was closed.
READER_GONE = 141
EXIT_STATUS = {"drift": DRIFT, "different": DRIFT, "too_little_data": TOO_LITTLE_DATA}

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FIGURE = re.compile(r"[-+]?[\d,.]*%?|[\d,]+ of [\d,]+")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which means drift."""
        raise BrokenPipeError


# Markup is off, so that users' text stays text.
_out = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
_err = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


@contextmanager
def output(*, is_json: bool) -> Iterator[None]:
    """A command gives its result both in words and to `offer_json`, and only one of the two is printed."""
    _out.quiet = is_json
    try:
        yield
    finally:
        _out.quiet = False


def offer_json(view: object) -> None:
    if _out.quiet:
        print(json.dumps(as_json(view)), flush=True)


def write_export(parts: Iterable[bytes], form: str) -> None:
    if form == "xlsx" and sys.stdout.isatty():
        raise OffscriptError("XLSX cannot be shown in a terminal: add `> FILE.xlsx`.")
    sys.stdout.buffer.writelines(parts)


def say(line: str = "", *, style: str | None = None) -> None:
    _out.print(_CONTROL.sub(" ", line), style=style)


def heading(line: str) -> None:
    say()
    say(line, style="bold")


def note(line: str, *, style: str | None = None) -> None:
    _err.print(_CONTROL.sub(" ", line), style=style)


def warn(line: str) -> None:
    note(line, style="yellow")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, if_empty: str = "") -> None:
    """Print rows under their headings. None shows as "-", and a column of figures is aligned right."""
    texts = [["-" if cell is None else _CONTROL.sub(" ", str(cell)) for cell in row] for row in rows]
    # Laying out thousands of rows takes seconds, which `--json` should not wait for.
    if _out.quiet or (if_empty and not texts):
        say(if_empty)
        return
    grid = Table(box=None, pad_edge=False)
    for index, heading in enumerate(columns):
        is_figure = all(_FIGURE.fullmatch(row[index]) for row in texts)
        grid.add_column(_CONTROL.sub(" ", heading), justify="right" if is_figure else "left", overflow="fold")
    for row in texts:
        grid.add_row(*row)
    # A pipe has no width, and a row must stay on one line for grep.
    room = _out.options.update_width(_out.width if sys.stdout.isatty() else sys.maxsize)
    for line in _out.render_lines(grid, room, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        _out.print(text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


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
