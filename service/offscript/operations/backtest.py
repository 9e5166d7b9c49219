"""What the service would have made of past conversations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from offscript.detector import Score
from offscript.drift.explanation import departure
from offscript.ordering import natural
from offscript.references.reference import SCORED_TOGETHER, Reference
from offscript.rules.declared import Rules
from offscript.rules.recent import Bucket, is_alerting, totals
from offscript.rules.report import rules_report
from offscript.settings import Settings
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.sources.reading import Timed
from offscript_consumers.whole_masking import masked


@dataclass(frozen=True, slots=True)
class _Past:
    finished_at: float
    score: Score
    conversation: Conversation

    def example(self, steps: Sequence[str]) -> dict[str, Any]:
        return departure(
            self.conversation.conversation_id, masked([self.conversation])[0].turns, self.score, steps
        )


def backtest(reference: Reference, past: Iterable[Timed], settings: Settings) -> dict[str, Any]:
    """Windows are numbered from 1 within each agent version."""
    versions, remaining = defaultdict(list), iter(past)
    while part := list(islice(remaining, SCORED_TOGETHER)):
        for (conversation, _, last), score in zip(
            part, reference.score(t.conversation for t in part), strict=True
        ):
            versions[conversation.agent_version or NO_VERSION].append(_Past(last, score, conversation))
    windows = {
        version: list(_windows(reference, versions[version], version, settings))
        for version in sorted(versions, key=natural)
    }
    every = [window for own in windows.values() for window in own]
    total = sum(map(len, versions.values()))
    return {
        "workflow": reference.name,
        "conversations": total,
        "in_open_windows": total - sum(window["conversations"] for window in every),
        "alert_rule": {
            "window": settings.window,
            "window_max_age_seconds": settings.window_max_age_seconds,
            "fire_after_windows": settings.fire_after_windows,
            "resolve_after_windows": settings.resolve_after_windows,
            "sequential_alert": settings.watch.sequential,
            "false_alarm_rate": settings.strictness.false_alarm_rate,
            "threshold": settings.threshold,
        },
        "versions": [
            {
                "agent_version": version,
                "conversations": len(versions[version]),
                "judged_windows": sum(window["status"] != "too_little_data" for window in own),
            }
            for version, own in windows.items()
        ],
        "alerts": [alert for own in windows.values() for alert in _alerts(own)],
        "windows": every,
    }


def backtest_rules(rules: Rules, past: Sequence[Timed], settings: Settings) -> dict[str, Any]:
    """Without times, a log counts as one period."""
    is_timed = all(timed.last for timed in past)
    past = sorted(past, key=lambda timed: timed.last) if is_timed else past
    log = [timed.conversation for timed in past]
    outcomes, lately = rules.outcomes(log), settings.lately
    recent: dict[tuple[str, str], list[Bucket]] = defaultdict(list)
    alerts, firing = [], dict[tuple[str, str], dict[str, Any]]()
    for (conversation, _, last), outcome in zip(past, outcomes, strict=True):
        version, time, broken = conversation.agent_version or NO_VERSION, last * is_timed, outcome.broken
        for one in rules.declared:
            key = version, one.name
            recent[key] = lately.added(recent[key], Bucket(time, 1, one.name in broken))
            is_over = is_alerting(*totals(lately.kept(recent[key], time)), one.tolerate)
            if is_over and key not in firing:
                at = {"conversation_id": conversation.conversation_id, "fired_at": time, "resolved_at": None}
                firing[key] = {"rule": one.name, "agent_version": version, **at}
                alerts.append(firing[key])
            elif not is_over and key in firing:
                firing.pop(key)["resolved_at"] = time
    return {"conversations": len(log), **rules_report(rules, log, outcomes), "rule_alerts": alerts}


def _windows(
    reference: Reference, past: list[_Past], version: str, settings: Settings
) -> Iterator[dict[str, Any]]:
    # Where some have no time, only the log's own order can be trusted.
    is_timed = all(one.finished_at for one in past)
    past = sorted(past, key=lambda one: one.finished_at) if is_timed else past
    times = [one.finished_at if is_timed else 0.0 for one in past]
    scores = [one.score for one in past]
    for number, (start, closed) in enumerate(settings.watch.replay(reference.window_test, scores, times), 1):
        verdict = closed.verdict
        yield {
            "id": number,
            "agent_version": version,
            "started_at": times[start],
            "ended_at": times[start + closed.count - 1],
            "alerting": closed.alert.firing,
            **verdict.as_json(),
            "worst": [past[start + row].example(reference.steps) for row in verdict.worst],
            "affected": [
                {"conversation_id": past[start + row].conversation.conversation_id, "turn": turn}
                for row, turn in verdict.affected
            ],
        }


def _alerts(windows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    alerts: list[dict[str, Any]] = []
    for before, window in pairwise([{"alerting": False}, *windows]):
        if window["alerting"] and not before["alerting"]:
            fired = {"fired_window": window["id"], "fired_at": window["ended_at"]}
            alerts.append(
                {
                    "agent_version": window["agent_version"],
                    **fired,
                    "resolved_window": None,
                    "resolved_at": None,
                }
            )
        elif before["alerting"] and not window["alerting"]:
            alerts[-1] |= {"resolved_window": window["id"], "resolved_at": window["ended_at"]}
    return alerts
