"""A window's verdict, and how a log fared under rules, in words."""

import textwrap

from offscript.cli.console import plural, say, warn
from offscript.detector import Departure, Violation
from offscript.monitor.verdict import FEWEST_CONVERSATIONS, Verdict
from offscript.rules.gaps import RuleOutcome, RulesReport

EXAMPLES_SHOWN = 5
HEADLINES = {
    "ok": "No drift",
    "drift": "Drift",
    "reworded": "No drift, but the wording has changed",
    "traffic_change": "No drift, but the traffic has changed",
}
# By whether the window drifted, and whether its traffic changed.
CAUSES = {
    (True, False): "The agent changed: users are opening as usual.",
    (True, True): "The agent changed. What users say differs too, perhaps in reply to it.",
    (False, True): "Users say other things: they have other requests, or reply to a change in the agent.",
}
# By the status of a window or of a comparison.
STYLES = {
    **dict.fromkeys(("ok", "same"), "green"),
    **dict.fromkeys(("drift", "different"), "red"),
    **dict.fromkeys(("traffic_change", "too_little_data"), "yellow"),
    "reworded": "magenta",
}


def say_verdict(verdict: Verdict, worst: list[Departure]) -> None:
    status, count = verdict.status, verdict.conversations
    if status == "too_little_data":
        say(f"Too little data: {count} conversations, and {FEWEST_CONVERSATIONS} are needed.", style="yellow")
        return
    say(f"{HEADLINES[status]} in {count:,} conversations.", style=f"bold {STYLES[status]}")
    for test, label, value, threshold in (
        ("flowkl", "FlowKL", verdict.flowkl, verdict.threshold),
        ("step_shift", "Step shift", verdict.step_shift, verdict.step_shift_threshold),
    ):
        say(f"  {label:11}{value:6.3f}  threshold {threshold:.3f}" + "  <- over" * (test in verdict.reasons))
    say_explanation(verdict, worst, indent="  ")


def say_explanation(verdict: Verdict, worst: list[Departure], indent: str, most: int | None = None) -> None:
    low, high = verdict.off_procedure_interval
    say(f"{indent}Off procedure: {verdict.off_procedure_share:.0%} (95% interval {low:.0%} to {high:.0%}).")
    if (cause := CAUSES.get((verdict.drifted, verdict.traffic_changed))) is not None:
        say(indent + cause)
    if verdict.wording_changed and verdict.drifted and "wording" not in verdict.reasons:
        say(indent + "The agent also words things differently.")
    if verdict.changes:
        say(f"{indent}What changed (conversations that show it, reference -> now):", style="bold")
    for change in verdict.changes[:most]:
        say(f"{indent}  {change.expected:4.0%} -> {change.observed:4.0%}  {change.description}")
    if verdict.drifted and worst:
        say(f"{indent}Worst conversations:", style="bold")
        for conversation in worst[:most]:
            say_departure(conversation, indent=indent + "  ")


def say_departure(found: Departure, *, indent: str) -> None:
    say(f"{indent}{found.conversation_id}, turn {found.turn}: {quote(found.said)}")
    if found.finding:
        say(f"{indent}  {found.finding}")
    if found.expected:
        say(f"{indent}  expected: {' or '.join(map(quote, found.expected[:2]))}", style="dim")


def note_typos(report: RulesReport) -> None:
    for rule in report.rules:
        for unseen in rule.never_occurs:
            hint = typo_hint(unseen.did_you_mean)
            warn(f"The rule {rule.rule} names {unseen.step}, which never occurs. {hint}")


def typo_hint(nearest: str | None) -> str:
    return f"Did you mean {nearest}?" if nearest else "Is it a typo?"


def say_rules(report: RulesReport) -> None:
    over = sum(rule.exceeded for rule in report.rules)
    which = f"{over} of {plural(len(report.rules), 'rule')}" if over else "No rule is"
    size = plural(report.conversations, "conversation")
    doubted = sum(bool(rule.not_judged) for rule in report.rules)
    rest = f", and {plural(doubted, 'rule')} could not always be judged" if doubted else ""
    rest += f", and {plural(len(report.untested), 'rule')} went untested" if report.untested else ""
    colour = "red" if over else "yellow" if rest else "green"
    say(f"{which} broken more than tolerated in {size}{rest}.", style=f"bold {colour}")
    for rule in sorted(report.rules, key=lambda rule: not rule.exceeded):
        if rule.conversations:
            share = f"{rule.share:.1%}, tolerates {100 * rule.tolerate:g}%"
            broken = f"  {rule.rule}: broken in {plural(rule.conversations, 'conversation')} ({share})"
            say(broken, style="red" if rule.exceeded else None)
            say(f"    {rule.description}", style="dim")
        _say_examples(rule, report.violations if rule.exceeded else [])
        if rule.not_judged:
            say(f"  {rule.rule}: not judged in {plural(rule.not_judged, 'conversation')}", style="yellow")
            _say_examples(rule, report.not_judged)


def _say_examples(rule: RuleOutcome, found: list[Violation]) -> None:
    own = [one for one in found if one.rule == rule.rule]
    for one in own[:EXAMPLES_SHOWN]:
        words = "" if one.description == rule.description else f": {one.description}"
        say(f"    {one.conversation_id}, turn {one.turn}{words}")
    if len(own) > EXAMPLES_SHOWN:
        say(f"    and {len(own) - EXAMPLES_SHOWN:,} more; --json lists them all", style="dim")


def quote(said: str | None) -> str:
    return "it ends" if said is None else f'"{textwrap.shorten(said, 120, placeholder="...")}"'
