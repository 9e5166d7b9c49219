"""`backtest`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from typer import Exit

from offscript.cli import options
from offscript.cli.console import TOO_LITTLE_DATA, note, plural, say
from offscript.cli.explanation import STYLES
from offscript.cli.inputs import check_output, describe_paths, records_in, report
from offscript.cli.rule_report import note_typos, reference_and_rules, say_rules
from offscript.operations.backtest import backtest as run_backtest
from offscript.operations.backtest import backtest_rules
from offscript.periods import period, written
from offscript.references.files import write_bytes
from offscript.references.routing import taken_by
from offscript.settings import Settings, load_settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.reading import Account, Timed, read_timed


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
) -> None:
    """Run past logs through the alert rule, and show when it would have fired."""
    flags = {"kafka": kafka, "topic": topic, "window": window, "threshold": threshold, "encoder": encoder}
    settings = load_settings(config, reference=reference and [reference], rules=rules and [rules], **flags)
    if not (files or settings.kafka):
        raise OffscriptError("Say which logs to replay: files, or --kafka HOST:PORT --topic NAME.")
    if html is not None:
        check_output(html, [*(files or []), *settings.reference, *settings.rules])
    times, (loaded, declared) = period(since, until), reference_and_rules(settings, workflow)
    name = loaded.name if loaded else declared.workflow if declared else None
    past = list(_past(files, settings, workflow, name, *times))
    result: dict[str, Any] = (
        {"workflow": workflow or name} if loaded is None else run_backtest(loaded, past, settings)
    )
    if declared is not None and declared.workflow in (None, name):
        result |= backtest_rules(declared, past, settings)
        note_typos(result)
    elif declared is not None:
        raise OffscriptError(
            f"The rules are for the workflow {declared.workflow!r}, and the reference for {name!r}."
        )
    if html is not None:
        write_bytes(html, _as_html(result).encode())
    if as_json:
        print(json.dumps(result))
    else:
        _say(result)
    raise Exit(0 if _judged(result) or (declared and past) else TOO_LITTLE_DATA)


def _past(
    files: list[Path] | None,
    settings: Settings,
    workflow: str | None,
    name: str | None,
    since: float | None,
    until: float | None,
) -> Iterator[Timed]:
    from offscript.operations.training_data import lies_in, topic_records

    records = records_in(files, settings.mapping) if files else topic_records(settings, since, until)
    account, others = Account(), Counter[str]()
    log = list(read_timed(records, settings.mapping, account))
    report(account, describe_paths(files) if files else "the topic", anything_read=bool(log))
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
            yield Timed(replace(conversation, finished=True), first, last)
    if others:
        names = sorted(others)[:10]
        if others.total() == len(log):
            raise OffscriptError(
                f"No conversation has the workflow {workflow!r}: pass --workflow, one of {names}."
            )
        note(f"Left out {plural(others.total(), 'conversation')} of other workflows: {names}.")


def _judged(result: Mapping[str, Any]) -> bool:
    return any(window["status"] != "too_little_data" for window in result.get("windows", ()))


def _summary(result: Mapping[str, Any]) -> str:
    count, size = len(result["alerts"]), plural(result["conversations"], "conversation")
    if not _judged(result):
        return f"Too little data: these {size} filled no window, and held too little evidence to alert."
    outcome = f"have fired {plural(count, 'time')}" if count else "not have fired"
    rest = f" The last {result['in_open_windows']:,} fill no window." if result["in_open_windows"] else ""
    return f"The alert would {outcome} in {plural(len(result['windows']), 'window')} of {size}.{rest}"


def _by_version(result: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    versions = defaultdict(list)
    for window in result.get("windows", ()):
        versions[window["agent_version"]].append(window)
    return versions


def _say(result: Mapping[str, Any]) -> None:
    for version, windows in _by_version(result).items():
        say(f"Version {version}", style="bold")
        say("  window  ended (UTC)       size  FlowKL  threshold  step shift  status           alert")
        firing = False
        for w in windows:
            alert = {(False, True): "FIRES", (True, True): "firing", (True, False): "resolves"}.get(
                (firing, w["alerting"]), ""
            )
            lead = f": {w['changes'][0]['description']}" if alert == "FIRES" else ""
            firing, ended = w["alerting"], written(w["ended_at"]) if w["ended_at"] else "-"
            figures = (
                f"{w['conversations']:5}  {w['flowkl']:6.2f}  {w['threshold']:9.2f}  {w['step_shift']:10.2f}"
            )
            say(
                f"  {w['id']:6}  {ended:17}{figures}  {w['status']:17}{alert}{lead}".rstrip(),
                style=STYLES[w["status"]],
            )
        say()
    if "windows" in result:
        say(_summary(result), style="bold")
    if "rules" in result:
        say_rules(result)
    for fired in result.get("rule_alerts", ()):
        when = f" at {written(fired['fired_at'])} UTC" if fired["fired_at"] else ""
        until = f", until {written(fired['resolved_at'])}" if fired["resolved_at"] else ""
        cause = f"version {fired['agent_version']}, on {fired['conversation_id']}"
        say(f"The alert for {fired['rule']} would have fired{when} ({cause}){until}.", style="red")


def _as_html(result: Mapping[str, Any]) -> str:
    from offscript.display import charts
    from offscript.display.rendering import render

    timelines = {version: (own, charts.timeline(own)) for version, own in _by_version(result).items()}
    summary = _summary(result) if "windows" in result else None
    return render("backtest.html", result=result, summary=summary, timelines=timelines)
