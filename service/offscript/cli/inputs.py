"""Read the files named on the command line, and say what was left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from offscript.cli.console import note, plural, warn
from offscript.encoding.encoder import Encoder
from offscript.encoding.loading import load_encoder
from offscript.evaluation.datasets import Example, sift
from offscript.references.conditions import Sieve
from offscript.references.routing import route
from offscript.rules.parsing import plain_text
from offscript.settings import Settings
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.events import Record
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.files import files_under, read_file
from offscript_consumers.sources.reading import Account, Timed, read_timed

Paths = Sequence[Path]


def records_in(paths: Paths, mapping: LogMapping, warn: Callable[[str], None] = note) -> Iterator[Record]:
    for path in paths:
        files, others = files_under(path)
        if others:
            warn(f"Passed over {plural(others, 'file')} in {path} whose names are not those of logs.")
        for file in files:
            yield from read_file(file, mapping, warn)


def read_log(records: Iterable[Record], settings: Settings, account: Account, **how: bool) -> Iterator[Timed]:
    """Every command reads through here, so that it splits visits as the service would."""
    return read_timed(records, settings.mapping, account, patience=settings.patience, **how)


def conversations_in(paths: Paths, settings: Settings, *, holds_back: bool = True) -> Iterator[Conversation]:
    account, anything_read = Account(), False
    for found in read_log(records_in(paths, settings.mapping), settings, account, holds_back=holds_back):
        anything_read = True
        yield found.conversation
    report(account, paths, anything_read=anything_read)


def examples_in(paths: Paths, settings: Settings, sieve: Sieve | None = None) -> list[Example]:
    """Dialogues with their labels, and with the fields that the sieve tests. The caller applies the sieve."""
    account, sieve, labelled = Account(), sieve or Sieve(), list[Example]()
    wide = settings.model_copy(update={"mapping": sieve.widened(settings.mapping)})
    rest = sift(paths, lambda p: sieve.watching(records_in([p], settings.mapping)), wide.mapping, labelled)
    plain = [Example(found.conversation) for found in read_log(rest, wide, account)]
    report(account, paths, anything_read=bool(plain or labelled))
    return plain + labelled


def of_one_workflow(found: Iterable[Conversation], workflow: str | None) -> list[Conversation]:
    conversations = list(found)
    named = sorted({name for c in conversations if (name := c.workflow or c.agent) is not None})
    if workflow is None:
        if len(named) > 1:
            warn(f"These conversations are of {len(named)} workflows; --workflow NAME takes one.")
        return conversations
    chosen = [c for c in conversations if route(c, [workflow], None)]
    if not chosen:
        raise OffscriptError(f"No conversation has the workflow {workflow!r}; found {named[:10]}.")
    return chosen


def report(account: Account, paths: Paths | None, *, anything_read: bool) -> list[str]:
    """Say what was left out of the files, or without any, of the topic. Returns the lines that sum it up."""
    skipped, lines = _listed(account.skipped), []
    if account.unknown_parts:
        lines.append(describe_unknown_parts(account.unknown_parts))
        warn(lines[-1])
    if not anything_read:
        where = "the topic" if not paths else f"these {len(paths)} files" if paths[1:] else paths[0]
        cause = account.first_rejects[0] if account.first_rejects else skipped and f"skipped {skipped}"
        raise OffscriptError(f"Found no conversation in {where}{cause and f' ({cause})'}.")
    for reject in account.first_rejects:
        warn(f"Rejected {reject}.")
    if account.rejected or account.skipped or account.duplicates:
        counts = f"{account.rejected:,} rejected, {plural(account.duplicates, 'duplicate')}"
        rest = f"{account.skipped.total():,} skipped" + (skipped and f" ({skipped})")
        lines.append(f"Read {plural(account.records, 'record')}: {counts}, {rest}.")
        note(lines[-1])
    return lines


def describe_unknown_parts(counts: Counter[str]) -> str:
    return f"Some parts of messages were not understood, so turns may be missing ({_listed(counts)})."


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{what}: {count:,}" for what, count in counts.most_common())


def text_in(file: Path) -> str:
    return plain_text(file.read_bytes(), str(file))


def check_output(out: Path | None, inputs: Paths) -> None:
    """Called before the work, so that a slip costs neither the wait nor an input."""
    if out and (out.is_dir() or not out.resolve().parent.is_dir()):
        raise OffscriptError(f"Cannot write {out}: name a file in a folder that exists.")
    if out and out.resolve() in (file.resolve() for file in inputs):
        raise OffscriptError(f"Writing {out} would replace your dialogues: choose another file.")


def offered_encoder(settings: Settings) -> Encoder | None:
    return None if settings.encoder is None else load_encoder(settings.encoder)
