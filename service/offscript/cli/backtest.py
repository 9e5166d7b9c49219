"""`backtest`."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from typer import Exit

from offscript import views
from offscript.cli import options
from offscript.cli.backtest_log import read_past
from offscript.cli.check import reference_and_rules
from offscript.cli.console import TOO_LITTLE_DATA, plural, say, say_json, table
from offscript.cli.explanation import note_typos, say_rules
from offscript.cli.inputs import check_output
from offscript.operations.backtest import PastWindow, Replay, RuleAlert, replay, replay_rules, report_on
from offscript.periods import period, written
from offscript.references.files import write_bytes
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError

_CHANGES_OF_STATE = {(False, True): "FIRES", (True, True): "firing", (True, False): "resolves"}


def backtest(
    files: options.OptionalFiles = None,
    reference: options.ReferenceFile = None,
    rules: options.RulesFile = None,
    html: options.Html = None,
    as_json: options.AsJson = False,
    kafka: options.Kafka = None,
    topic: options.Topic = None,
    since: options.Since = None,
    until: options.Until = None,
    workflow: options.Workflow = None,
    window: options.Window = None,
    threshold: options.Threshold = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Run past logs through the alert rule, and show when it would have fired."""
    flags = {"kafka": kafka, "topic": topic, "window": window, "threshold": threshold, "encoder": encoder}
    settings = load_settings(
        config, encoding=encoding, reference=reference and [reference], rules=rules and [rules], **flags
    )
    if not (files or settings.kafka):
        raise OffscriptError("Say which logs to replay: files, or --kafka HOST:PORT --topic NAME.")
    if html is not None:
        check_output(html, [*(files or []), *settings.reference, *settings.rules])
    times, (loaded, declared) = period(since, until), reference_and_rules(settings, workflow)
    name = loaded.name if loaded else declared.workflow if declared else None
    if declared is not None and declared.workflow not in (None, name):
        raise OffscriptError(
            f"The rules are for the workflow {declared.workflow!r}, and the reference for {name!r}."
        )
    log = read_past(files, settings, workflow, name, *times)
    past, broken, fired = log.conversations, None, list[RuleAlert]()
    whole = [one for one in past if not log.account.is_held(one.conversation)]
    replayed = replay(loaded, whole, settings) if loaded else None
    if declared is not None:
        outcomes = declared.outcomes(conversations := [one.conversation for one in past])
        note_typos(broken := report_on(declared, conversations, outcomes))
        fired = replay_rules(declared, past, outcomes, settings)
    used = {
        "reference": str(settings.reference[0]) if loaded else None,
        "rules": list(map(str, settings.rules)),
    }
    about = {"workflow": name if loaded else workflow or name, "inputs": log.as_json() | used}
    if html is not None:
        from offscript.display import charts
        from offscript.display.rendering import render

        timelines = {v: (own, charts.timeline(views.as_json(own))) for v, own in _by_version(replayed)}
        found = {"replay": replayed, "broken": broken, "rule_alerts": fired, "timelines": timelines}
        outcome = {
            "summary": replayed and summary(replayed),
            "doubts": list(doubts(replayed)) if replayed else [],
        }
        colour = replayed and tone(replayed, has_other_cause=bool(log.account.rejected or fired))
        write_bytes(html, render("backtest.html", **about, **found, **outcome, tone=colour).encode())
    if as_json:
        say_json(views.merged(about, replayed, broken, broken and {"rule_alerts": fired}))
    if replayed and not as_json:
        _say_windows(replayed)
    if broken and not as_json:
        say_rules(broken)
        for alert in fired:
            when = f" at {written(alert.fired_at)} UTC" if alert.fired_at else ""
            until = f", until {written(alert.resolved_at)}" if alert.resolved_at else ""
            cause = f"version {alert.agent_version}, on {alert.conversation_id}"
            say(f"The alert for {alert.rule} would have fired{when} ({cause}){until}.", style="red")
    is_judged = replayed and any(version.judged_windows for version in replayed.versions)
    raise Exit(0 if is_judged or (declared and past) else TOO_LITTLE_DATA)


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
    for name in (version.agent_version for version in quiet):
        if drifted := sum(window.verdict.drifted for window in past.windows if window.agent_version == name):
            yield f"Version {name} drifted in {plural(drifted, 'window')}, without firing the alert."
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


def _by_version(past: Replay | None) -> Iterator[tuple[str, Sequence[PastWindow]]]:
    return (
        (version, list(own))
        for version, own in groupby(past.windows if past else (), lambda w: w.agent_version)
    )


def _say_windows(past: Replay) -> None:
    for version, windows in _by_version(past):
        say(f"Version {version}", style="bold")
        rows = []
        for states, window in zip(
            pairwise([False, *(own.alerting for own in windows)]), windows, strict=True
        ):
            verdict, alert = window.verdict, _CHANGES_OF_STATE.get(states, "")
            alert += f": {verdict.changes[0].description}" if alert == "FIRES" else ""
            figures = (f"{value:.2f}" for value in (verdict.flowkl, verdict.threshold, verdict.step_shift))
            ended = written(window.ended_at) if window.ended_at else "-"
            rows.append((window.id, ended, verdict.conversations, *figures, verdict.status, alert))
        table(["window", "ended (UTC)", "size", "FlowKL", "threshold", "step shift", "status", "alert"], rows)
        say()
    for doubt in doubts(past):
        say(doubt, style="yellow")
    say(summary(past), style="bold")
