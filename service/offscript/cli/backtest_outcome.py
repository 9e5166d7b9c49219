"""What a backtest found, and how far to trust it, in the words of both the terminal and the report."""

from collections.abc import Iterator, Mapping
from typing import Any

from offscript.cli.console import plural

Result = Mapping[str, Any]


def is_judged(result: Result) -> bool:
    return any(window["status"] != "too_little_data" for window in result.get("windows", ()))


def summary(result: Result) -> str:
    count, size = len(result["alerts"]), plural(result["conversations"], "conversation")
    if not is_judged(result):
        return f"Too little data: these {size} filled no window, and held too little evidence to alert."
    span = f"{plural(len(result['windows']), 'window')} of {size}"
    rest = f" The last {result['in_open_windows']:,} fill no window." if result["in_open_windows"] else ""
    if count:
        return f"The alert would have fired {plural(count, 'time')} in {span}.{rest}"
    if _is_too_short(result):
        return f"Too short to tell whether the alert would fire: {span}.{rest}"
    return f"The alert would not have fired in {span}.{rest}"


def doubts(result: Result) -> Iterator[str]:
    """Why a version's silence does not show that it is healthy."""
    fired = {alert["agent_version"] for alert in result.get("alerts", ())}
    quiet = [version for version in result.get("versions", ()) if version["agent_version"] not in fired]
    for name in (version["agent_version"] for version in quiet):
        if drifted := sum(w["drifted"] for w in result["windows"] if w["agent_version"] == name):
            yield f"Version {name} drifted in {plural(drifted, 'window')}, without firing the alert."
    if short := [version for version in quiet if _is_short(version, result)]:
        rule = result["alert_rule"]
        counts = ", ".join(f"version {v['agent_version']} has {v['judged_windows']}" for v in short)
        outcome = "only overwhelming evidence" if rule["sequential_alert"] else "nothing"
        yield (
            f"The alert needs {plural(rule['fire_after_windows'], 'judged window')}, and {counts}, "
            f"so there {outcome} could fire it. Replay a longer log, or pass a smaller --window."
        )


def tone(result: Result) -> str:
    """A class of the report's style. Green only where the whole log could have fired, and gave no cause."""
    if result["alerts"]:
        return "drift"
    if _is_too_short(result) and not any(window["drifted"] for window in result["windows"]):
        return "too_little_data"
    has_cause = any(doubts(result)) or result["inputs"]["rejected"] or result.get("rule_alerts")
    return "doubtful" if has_cause else "ok"


def _is_too_short(result: Result) -> bool:
    return all(_is_short(version, result) for version in result["versions"])


def _is_short(version: Mapping[str, Any], result: Result) -> bool:
    return bool(version["judged_windows"] < result["alert_rule"]["fire_after_windows"])
