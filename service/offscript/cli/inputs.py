"""Read the files named on the command line, and say what was left out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from offscript.cli.console import note, plural
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.records import Record
from offscript_consumers.sources.files import read_file
from offscript_consumers.sources.reading import Account, read_conversations


def records_in(files: Sequence[Path]) -> Iterator[Record]:
    return (record for file in files for record in read_file(file))


def conversations_in(files: Sequence[Path]) -> Iterator[Conversation]:
    account, count = Account(), 0
    for conversation in read_conversations(records_in(files), account):
        count += 1
        yield conversation
    report(account, files, anything_read=count > 0)


def one_workflow_in(files: Sequence[Path], workflow: str | None) -> list[Conversation]:
    conversations = list(conversations_in(files))
    named = sorted({c.workflow for c in conversations if c.workflow is not None})
    if workflow is None:
        if len(named) > 1:
            note(
                f"These conversations are of {len(named)} workflows; --workflow NAME takes one.",
                style="yellow",
            )
        return conversations
    chosen = [c for c in conversations if workflow in (c.workflow, c.agent)]
    if not chosen:
        raise OffscriptError(f"No conversation has the workflow {workflow!r}; found {named[:10]}.")
    return chosen


def report(account: Account, files: Sequence[Path], *, anything_read: bool) -> None:
    if not anything_read:
        where = files[0] if len(files) == 1 else f"these {len(files)} files"
        cause = f" ({account.first_rejects[0]})" if account.first_rejects else ""
        raise OffscriptError(f"Found no conversation in {where}{cause}.")
    for reject in account.first_rejects:
        note(f"Rejected {reject}.", style="yellow")
    if account.rejected or account.skipped or account.duplicates:
        note(
            f"Read {plural(account.records, 'record')}: {account.rejected:,} rejected, "
            f"{account.skipped:,} skipped as unrelated, {plural(account.duplicates, 'duplicate')}."
        )
