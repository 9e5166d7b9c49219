"""`check` and `backtest`: what the service would make of a log."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from typer import Exit

from offscript import views
from offscript.cli import console
from offscript.cli.console import TOO_LITTLE_DATA, note, offer_json, plural, say, table
from offscript.cli.explanation import note_typos, say_rules, say_verdict
from offscript.cli.inputs import check_output, of_one_workflow, offered_encoder, read_log, records_in, report
from offscript.cli.options import Files, Html, OptionalFiles, Since, Until, Workflow, with_settings
from offscript.display import charts
from offscript.display.rendering import render
from offscript.encoding.loading import load_encoder
from offscript.notation import period, written
from offscript.operations import backtest as operations
from offscript.operations.backtest import Replay, RuleAlert, lies_in, topic_records
from offscript.references.building import load_reference, write_bytes
from offscript.references.reference import Reference
from offscript.references.routing import taken_by
from offscript.rules.declared import Rules
from offscript.rules.gaps import report_on
from offscript.rules.parsing import read_text, rules_in
from offscript.settings import Settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import mask
from offscript_consumers.sources.reading import Account, Timed

Period = tuple[float | None, float | None]
_CHANGES_OF_STATE = {(False, True): "FIRES", (True, True): "firing", (True, False): "resolves"}


@with_settings("reference rules threshold encoder encoding json")
def check(settings: Settings, files: Files, workflow: Workflow = None) -> None:
    (reference, rules), read = _reference_and_rules(settings, workflow), _Log(files, settings)
    log, broken = of_one_workflow((one.conversation for one in read.conversations), workflow), None
    whole = [conversation for conversation in log if not read.account.is_held(conversation)]
    judged = reference and operations.check(reference, whole, settings)
    if rules is not None:
        if not (log := list(compress(log, taken_by(rules.workflow, log))) if rules.workflow else log):
            raise OffscriptError(f"The rules are for the workflow {rules.workflow!r}, which the log lacks.")
        note_typos(broken := report_on(rules, log))
    offer_json(views.merged(broken, reference and {"workflow": reference.name}, judged))
    if judged:
        say_verdict(judged.verdict, judged.worst)
    if broken:
        say_rules(broken)
    if broken and any(rule.exceeded for rule in broken.rules):
        raise Exit(console.DRIFT)
    raise Exit(console.EXIT_STATUS.get(judged.verdict.status if judged else "", console.NO_DRIFT))


@with_settings("reference rules kafka topic window threshold encoder encoding json")
def backtest(
    settings: Settings,
    files: OptionalFiles = None,
    html: Html = None,
    since: Since = None,
    until: Until = None,
    workflow: Workflow = None,
) -> None:
    if not (files or settings.topic):
        raise OffscriptError("Say which logs to replay: files, or --kafka HOST:PORT --topic NAME.")
    check_output(html, [*(files or []), *settings.reference, *settings.rules])
    times, (reference, rules) = period(since, until), _reference_and_rules(settings, workflow)
    name = reference.name if reference else rules.workflow if rules else None
    if rules is not None and rules.workflow not in (None, name):
        raise OffscriptError(f"The rules are for {rules.workflow!r}, and the reference is for {name!r}.")
    log, broken, fired = _Log(files, settings, times), None, list[RuleAlert]()
    # A workflow that is asked for by name also takes the conversations that name none.
    past = log.routed_to(workflow or name, default=workflow or settings.default_workflow)
    whole = [one for one in past if not log.account.is_held(one.conversation)]
    replayed = operations.replay(reference, whole, settings) if reference else None
    if rules is not None:
        note_typos(broken := report_on(rules, [one.conversation for one in past]))
        fired = operations.rule_alerts(broken, past, settings)
    about = {"workflow": name if reference else workflow or name, "inputs": log.as_json()}
    if html is not None:
        values = about | {"replay": replayed, "broken": broken, "rule_alerts": fired}
        has_cause = bool(log.account.rejected or fired or (broken and (broken.not_judged or broken.untested)))
        write_bytes(html, _as_html(replayed, has_cause, values).encode())
    offer_json(views.merged(about, replayed, broken, broken and {"rule_alerts": fired}))
    if replayed:
        _say_windows(replayed)
    if broken:
        say_rules(broken)
        for alert in fired:
            when = f" at {written(alert.fired_at)} UTC" if alert.fired_at else ""
            until = f", until {written(alert.resolved_at)}" if alert.resolved_at else ""
            cause = f"version {alert.agent_version}, on {alert.conversation_id}"
            say(f"The alert for {alert.rule} would have fired{when} ({cause}){until}.", style="red")
    is_judged = replayed and any(version.judged_windows for version in replayed.versions)
    raise Exit(0 if is_judged or (rules and past) else TOO_LITTLE_DATA)


def _reference_and_rules(settings: Settings, workflow: str | None) -> tuple[Reference | None, Rules | None]:
    """At least one of the two. Of several rules files, the file that the service would take."""
    if not (settings.reference or settings.rules) or len(settings.reference) > 1:
        raise OffscriptError("Say what to check against with one --reference FILE, --rules FILE or both.")
    encoder = partial(load_encoder, settings.encoder)
    given = [rules_in(read_text(path), str(path), encoder) for path in settings.rules]
    reference = next((load_reference(p, encoder=offered_encoder(settings)) for p in settings.reference), None)
    if len(given) < 2:
        return reference, next(iter(given), None)
    named, name = {rules.workflow: rules for rules in given}, reference.name if reference else None
    if (rules := named.get(workflow or name) or named.get(None)) is None:
        raise OffscriptError(f"Choose among the rules with --workflow, one of {sorted(map(str, named))}.")
    return reference, rules


class _Log:
    """The conversations in files, or else in a period of the topic, with an account of what was left out."""

    def __init__(self, files: list[Path] | None, settings: Settings, times: Period = (None, None)) -> None:
        self._settings, self._times = settings, times
        self._sources = list(map(str, files)) if files else [f"topic {topic}" for topic in settings.topic]
        self.account, self._warnings, mapping = Account(), list[str](), settings.mapping
        records = records_in(files, mapping, self._warn) if files else topic_records(settings, *times)
        self.conversations = list(read_log(records, settings, self.account))
        # Rules can allow for the rejected turns of a held conversation.
        self.conversations += self.account.held.values() if settings.rules else ()
        self._warnings += report(self.account, files, anything_read=bool(self.conversations))

    def routed_to(self, workflow: str | None, default: str | None) -> list[Timed]:
        """The period's conversations that the service would route to this workflow, or with None, all."""
        log, found, others = [one.conversation for one in self.conversations], [], Counter[str]()
        taken = taken_by(workflow, log, default) if workflow else [True] * len(log)
        for (conversation, first, last), is_taken in zip(self.conversations, taken, strict=True):
            if not is_taken:
                others[conversation.workflow or conversation.agent or default or "none"] += 1
            elif not last and any(self._times):
                raise OffscriptError("These logs have no timestamps, so leave out --since and --until.")
            elif lies_in(first, last, *self._times):
                found.append(Timed(replace(conversation, finished=True), first, last))
        names = sorted(others)[:10]
        if not any(taken):
            raise OffscriptError(f"No conversation is of {workflow!r}: pass --workflow, one of {names}.")
        if others:
            self._warn(f"Left out {plural(others.total(), 'conversation')} of other workflows: {names}.")
        return found

    def as_json(self) -> dict[str, Any]:
        """A report is passed around, so what a reject quotes is masked as turns are."""
        return {
            "sources": self._sources,
            "since": self._times[0],
            "until": self._times[1],
            **{name: getattr(self.account, name) for name in ("records", "rejected", "duplicates")},
            "skipped": self.account.skipped.total(),
            "first_rejects": [mask(reject) for reject in self.account.first_rejects],
            "warnings": self._warnings,
            "reference": next(map(str, self._settings.reference), None),
            "rules": list(map(str, self._settings.rules)),
        }

    def _warn(self, warning: str) -> None:
        note(warning)
        self._warnings.append(warning)


def _as_html(past: Replay | None, has_other_cause: bool, values: dict[str, Any]) -> str:
    shown = {one.agent_version: one.windows for one in past.versions if one.windows} if past else {}
    timelines = {version: (own, charts.timeline(views.as_json(own))) for version, own in shown.items()}
    outcome = {"summary": past and summary(past), "doubts": list(doubts(past)) if past else []}
    colour = past and tone(past, has_other_cause=has_other_cause)
    return render("backtest.html", **values, **outcome, timelines=timelines, tone=colour)


def summary(past: Replay) -> str:
    size = plural(past.conversations, "conversation")
    if not any(version.judged_windows for version in past.versions):
        return f"Too little data: these {size} filled no window, and held too little evidence to alert."
    span = f"{plural(len(past.windows), 'window')} of {size}"
    rest = f" The last {past.in_open_windows:,} fill no window." if past.in_open_windows else ""
    if past.alerts:
        return f"The alert would have fired {plural(len(past.alerts), 'time')} in {span}.{rest}"
    if _is_too_short(past):
        return f"Too short to tell whether the alert would fire: {span}.{rest}"
    return f"The alert would not have fired in {span}.{rest}"


def doubts(past: Replay) -> Iterator[str]:
    """Why a version's silence does not show that it is healthy."""
    fired, rule = {alert.agent_version for alert in past.alerts}, past.alert_rule
    quiet = [version for version in past.versions if version.agent_version not in fired]
    for own in quiet:
        if count := sum(window.verdict.drifted for window in own.windows):
            windows = plural(count, "window")
            yield f"Version {own.agent_version} drifted in {windows}, without firing the alert."
    if short := [version for version in quiet if version.judged_windows < rule.fire_after_windows]:
        counts = ", ".join(f"version {own.agent_version} has {own.judged_windows}" for own in short)
        outcome = "only overwhelming evidence" if rule.sequential_alert else "nothing"
        yield (
            f"The alert needs {plural(rule.fire_after_windows, 'judged window')}, and {counts}, "
            f"so there {outcome} could fire it. Replay a longer log, or pass a smaller --window."
        )


def tone(past: Replay, *, has_other_cause: bool) -> str:
    """A class of the report's style. Green only where the whole log could have fired, and gave no cause."""
    if past.alerts:
        return "drift"
    if _is_too_short(past) and not any(window.verdict.drifted for window in past.windows):
        return "too_little_data"
    return "doubtful" if has_other_cause or any(doubts(past)) else "ok"


def _is_too_short(past: Replay) -> bool:
    return all(version.judged_windows < past.alert_rule.fire_after_windows for version in past.versions)


def _say_windows(past: Replay) -> None:
    for version in (version for version in past.versions if version.windows):
        say(f"Version {version.agent_version}", style="bold")
        rows, was_alerting = [], False
        for window in version.windows:
            verdict, alert = window.verdict, _CHANGES_OF_STATE.get((was_alerting, window.alerting), "")
            alert += f": {verdict.changes[0].description}" if alert == "FIRES" and verdict.changes else ""
            figures = (f"{value:.2f}" for value in (verdict.flowkl, verdict.threshold, verdict.step_shift))
            ended, was_alerting = written(window.ended_at) if window.ended_at else "-", window.alerting
            rows.append((window.id, ended, verdict.conversations, *figures, verdict.status, alert))
        table(["window", "ended (UTC)", "size", "FlowKL", "threshold", "step shift", "status", "alert"], rows)
        say()
    for doubt in doubts(past):
        say(doubt, style="yellow")
    say(summary(past), style="bold")
