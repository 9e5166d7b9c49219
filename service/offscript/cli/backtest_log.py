"""The log that a backtest replays, with an account of what was left out."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from offscript.cli.console import note, plural
from offscript.cli.inputs import describe_account, describe_paths, describe_unknown_parts, records_in, report
from offscript.references.routing import taken_by
from offscript.settings import Settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import mask
from offscript_consumers.sources.reading import Account, Timed, read_timed


@dataclass
class PastLog:
    sources: list[str]
    since: float | None
    until: float | None
    conversations: list[Timed] = field(default_factory=list)
    account: Account = field(default_factory=Account)
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str) -> None:
        note(warning)
        self.warnings.append(warning)

    def as_json(self) -> dict[str, Any]:
        """A report is passed around, so what a reject quotes is masked as its turns are."""
        return {
            "sources": self.sources,
            "since": self.since,
            "until": self.until,
            "records": self.account.records,
            "rejected": self.account.rejected,
            "duplicates": self.account.duplicates,
            "skipped": self.account.skipped.total(),
            "first_rejects": [mask(reject) for reject in self.account.first_rejects],
            "warnings": self.warnings,
        }


def read_past(
    files: list[Path] | None,
    settings: Settings,
    workflow: str | None,
    name: str | None,
    since: float | None,
    until: float | None,
) -> PastLog:
    """`workflow` is the one that was asked for, and `name` that of the reference or the rules."""
    from offscript.operations.training_data import lies_in, topic_records

    sources = [str(file) for file in files] if files else [f"topic {topic}" for topic in settings.topic]
    past, others = PastLog(sources, since, until), Counter[str]()
    records = (
        records_in(files, settings.mapping, past.warn) if files else topic_records(settings, since, until)
    )
    log = list(read_timed(records, settings.mapping, past.account))
    log += past.account.held.values() if settings.rules else ()
    report(past.account, describe_paths(files) if files else "the topic", anything_read=bool(log))
    if past.account.rejected or past.account.skipped or past.account.duplicates:
        past.warnings.append(describe_account(past.account))
    if past.account.unknown_parts:
        past.warnings.append(describe_unknown_parts(past.account.unknown_parts))
    # A workflow that is asked for by name also takes what names none.
    default, workflow = workflow or settings.default_workflow, workflow or name
    taken = (
        taken_by(workflow, [timed.conversation for timed in log], default) if workflow else [True] * len(log)
    )
    for (conversation, first, last), is_taken in zip(log, taken, strict=True):
        if not is_taken:
            others[conversation.workflow or conversation.agent or settings.default_workflow or "none"] += 1
        elif not last and (since or until):
            raise OffscriptError("These logs have no timestamps, so leave out --since and --until.")
        elif lies_in(first, last, since, until):
            past.conversations.append(Timed(replace(conversation, finished=True), first, last))
    if others:
        names = sorted(others)[:10]
        if others.total() == len(log):
            raise OffscriptError(
                f"No conversation has the workflow {workflow!r}: pass --workflow, one of {names}."
            )
        past.warn(f"Left out {plural(others.total(), 'conversation')} of other workflows: {names}.")
    return past
