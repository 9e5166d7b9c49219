"""`backtest`."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from typer import Exit

from offscript.cli import options
from offscript.cli.backtest_log import read_past
from offscript.cli.backtest_outcome import doubts, is_judged, summary, tone
from offscript.cli.console import TOO_LITTLE_DATA, say
from offscript.cli.explanation import STYLES
from offscript.cli.inputs import check_output
from offscript.cli.rule_report import note_typos, reference_and_rules, say_rules
from offscript.operations.backtest import backtest as run_backtest
from offscript.operations.backtest import backtest_rules
from offscript.periods import period, written
from offscript.references.files import write_bytes
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError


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
    log = read_past(files, settings, workflow, name, *times)
    past = log.conversations
    whole = [timed for timed in past if not log.account.is_held(timed.conversation)]
    result: dict[str, Any] = (
        {"workflow": workflow or name} if loaded is None else run_backtest(loaded, whole, settings)
    )
    result["inputs"] = log.as_json() | {
        "reference": str(settings.reference[0]) if loaded else None,
        "rules": [str(file) for file in settings.rules],
    }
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
    raise Exit(0 if is_judged(result) or (declared and past) else TOO_LITTLE_DATA)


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
    for doubt in doubts(result):
        say(doubt, style="yellow")
    if "windows" in result:
        say(summary(result), style="bold")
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
    outcome = {"summary": summary(result), "tone": tone(result)} if "windows" in result else {"summary": None}
    return render("backtest.html", result=result, doubts=list(doubts(result)), timelines=timelines, **outcome)
