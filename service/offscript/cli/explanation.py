"""A window's verdict in words. It takes the JSON that the API and `check --json` give."""

import textwrap
from collections.abc import Mapping
from typing import Any

from offscript.cli.console import say
from offscript.drift.verdict import FEWEST_CONVERSATIONS

HEADLINES = {
    "ok": "No drift",
    "drift": "Drift",
    "reworded": "No drift, but the wording has changed",
    "traffic_change": "No drift, but the traffic has changed",
}
# By whether the window drifted, and whether its traffic changed.
CAUSES = {
    (True, False): "The agent changed: users are opening as usual.",
    (True, True): "The agent changed. Users' first turns differ too, perhaps in reply to it.",
    (False, True): "Users are opening with other requests, and the agent handles them as before.",
}
STYLES = {
    "ok": "green",
    "drift": "red",
    "reworded": "magenta",
    "traffic_change": "yellow",
    "too_little_data": "yellow",
}


def say_verdict(window: Mapping[str, Any]) -> None:
    status, count = window["status"], window["conversations"]
    if status == "too_little_data":
        say(f"Too little data: {count} conversations, and {FEWEST_CONVERSATIONS} are needed.", style="yellow")
        return
    say(f"{HEADLINES[status]} in {count:,} conversations.", style=f"bold {STYLES[status]}")
    for test, label, threshold in (
        ("flowkl", "FlowKL", "threshold"),
        ("step_shift", "Step shift", "step_shift_threshold"),
    ):
        over = "  <- over" if test in window["reasons"] else ""
        say(f"  {label:11}{window[test]:6.3f}  threshold {window[threshold]:.3f}{over}")
    say_explanation(window, indent="  ")


def say_explanation(window: Mapping[str, Any], *, indent: str, most: int | None = None) -> None:
    low, high = window["off_procedure_interval"]
    say(f"{indent}Off procedure: {window['off_procedure_share']:.0%} (95% interval {low:.0%} to {high:.0%}).")
    if (cause := CAUSES.get((window["drifted"], window["traffic_changed"]))) is not None:
        say(indent + cause)
    if window["wording_changed"] and window["drifted"] and "wording" not in window["reasons"]:
        say(indent + "The agent also words things differently.")
    if window["changes"]:
        say(f"{indent}What changed (share of conversations, reference -> now):", style="bold")
    for change in window["changes"][:most]:
        say(indent + "  {reference_share:4.0%} -> {live_share:4.0%}  {description}".format_map(change))
    if window["drifted"] and window["worst"]:
        say(f"{indent}Worst conversations:", style="bold")
        for conversation in window["worst"][:most]:
            say_departure(conversation, indent=indent + "  ")


def say_departure(found: Mapping[str, Any], *, indent: str) -> None:
    did = "it ends" if found["said"] is None else _quote(found["said"])
    say(f"{indent}{found['conversation_id']}, turn {found['turn']}: {did}")
    if found["finding"]:
        say(f"{indent}  {found['finding']}")
    if found["expected"]:
        say(f"{indent}  expected: {' or '.join(map(_quote, found['expected'][:2]))}", style="dim")


def _quote(text: str) -> str:
    return f'"{textwrap.shorten(text, 120, placeholder="...")}"'
