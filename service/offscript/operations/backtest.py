"""What the service would make of a log's conversations: as one window, or replayed through the monitor."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from offscript.detector import Violation
from offscript.monitor.departures import Departure, departure
from offscript.monitor.drift import AlertRule, DriftMonitor, DriftState
from offscript.monitor.monitor import Observation
from offscript.monitor.tolerance import RuleState
from offscript.monitor.verdict import Verdict
from offscript.ordering import natural
from offscript.references.reference import Reference
from offscript.rules.declared import Outcome, Rules
from offscript.settings import Settings
from offscript.views import INLINE
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.sources.reading import Timed
from offscript_consumers.whole_masking import masked


@dataclass(frozen=True)
class Affected:
    conversation_id: str
    turn: int


@dataclass(frozen=True)
class Judged:
    verdict: Verdict = field(metadata=INLINE)
    worst: list[Departure]
    affected: list[Affected]


@dataclass(frozen=True)
class PastWindow(Judged):
    # From 1 within each agent version.
    id: int
    agent_version: str
    started_at: float
    ended_at: float
    alerting: bool


@dataclass
class PastAlert:
    agent_version: str
    fired_window: int
    fired_at: float
    resolved_window: int | None = None
    resolved_at: float | None = None


@dataclass(frozen=True)
class PastVersion:
    agent_version: str
    conversations: int
    judged_windows: int


@dataclass(frozen=True)
class Replay:
    conversations: int
    in_open_windows: int
    alert_rule: AlertRule
    versions: list[PastVersion]
    alerts: list[PastAlert]
    windows: list[PastWindow]


@dataclass(frozen=True)
class Unseen:
    step: str
    did_you_mean: str | None


@dataclass(frozen=True)
class RuleOutcome:
    rule: str
    description: str
    conversations: int
    share: float
    tolerate: float
    exceeded: bool
    never_occurs: list[Unseen]


@dataclass(frozen=True)
class RulesReport:
    conversations: int
    rules: list[RuleOutcome]
    violations: list[Violation]


@dataclass(frozen=True)
class RuleAlert:
    rule: str
    agent_version: str
    # The conversation on which it fired.
    conversation_id: str
    fired_at: float
    resolved_at: float | None


def check(reference: Reference, log: Sequence[Conversation], settings: Settings) -> Judged:
    observed = _scored(reference, log, [Observation(n, 0, 0) for n in range(len(log))], settings)
    return _judged(reference, log, _monitor(reference, settings).verdict(observed), observed)


def replay(reference: Reference, past: Sequence[Timed], settings: Settings) -> Replay:
    log, monitor, versions, windows = (
        [one.conversation for one in past],
        _monitor(reference, settings),
        [],
        [],
    )
    alerts: list[PastAlert] = []
    for version, observed in _by_version(past):
        observed, is_firing = _scored(reference, log, observed, settings), False
        # The last conversations stay in a window that has not closed.
        closed = monitor.update(DriftState(), None, observed, lambda _: (), now=-1).windows
        for number, window in enumerate(closed, 1):
            span = window.members[0].finished_at, window.members[-1].finished_at
            judged = _judged(reference, log, window.verdict, window.tested)
            windows.append(
                PastWindow(
                    judged.verdict, judged.worst, judged.affected, number, version, *span, window.alerting
                )
            )
            if window.alerting and not is_firing:
                alerts.append(PastAlert(version, number, span[1]))
            elif is_firing and not window.alerting:
                alerts[-1].resolved_window, alerts[-1].resolved_at = number, span[1]
            is_firing = window.alerting
        versions.append(
            PastVersion(version, len(observed), sum(w.verdict.status != "too_little_data" for w in closed))
        )
    left = len(log) - sum(window.verdict.conversations for window in windows)
    return Replay(len(log), left, monitor.rule, versions, alerts, windows)


def report_on(rules: Rules, log: Sequence[Conversation], outcomes: Sequence[Outcome]) -> RulesReport:
    broken = Counter(name for outcome in outcomes for name in outcome.broken)
    occurred = {name for outcome in outcomes for name in outcome.occurred}
    tools, found = sorted({turn.text for c in log for turn in c.turns if turn.role == "tool_call"}), []

    def near(step: str) -> str | None:
        return next(iter(difflib.get_close_matches(step, tools, n=1, cutoff=0.85)), None)

    for one in rules.declared:
        count, share = broken[one.name], broken[one.name] / max(len(log), 1)
        # A forbidden tool should never occur, so only a near miss speaks of a typo there.
        suspects = dict.fromkeys([*one.mentions, *filter(near, one.rule.step)])
        unseen = [Unseen(name, near(name)) for name in suspects if name not in occurred]
        found.append(
            RuleOutcome(
                one.name, one.rule.in_words(), count, share, one.tolerate, share > one.tolerate, unseen
            )
        )
    return RulesReport(
        len(log), found, [violation for outcome in outcomes for violation in outcome.violations]
    )


def replay_rules(
    rules: Rules, past: Sequence[Timed], outcomes: Sequence[Outcome], settings: Settings
) -> list[RuleAlert]:
    alerts, broken = [], [outcome.broken for outcome in outcomes]
    for version, observed in _by_version(past):
        for rule in rules.declared:
            own = [
                replace(o, broken_turn=broken[o.id][rule.name]) if rule.name in broken[o.id] else o
                for o in observed
            ]
            monitor = rule.monitor(settings.rule_period_seconds, settings.window)
            for incident, cause in monitor.update(
                RuleState(), None, own, lambda _: (), own[-1].finished_at
            ).fired_by.items():
                name = past[cause.id].conversation.conversation_id
                alerts.append(RuleAlert(rule.name, version, name, incident.fired_at, incident.resolved_at))
    return sorted(alerts, key=lambda alert: alert.fired_at)


def _by_version(past: Sequence[Timed]) -> Iterator[tuple[str, list[Observation]]]:
    """In order of finishing. Where some have no time, only the log's own order can be trusted."""
    versions = defaultdict(list)
    for number, one in enumerate(past):
        versions[one.conversation.agent_version or NO_VERSION].append((one.last, number))
    for version in sorted(versions, key=natural):
        is_timed = all(time for time, _ in versions[version])
        yield (
            version,
            [
                Observation(n, time, time)
                for time, n in sorted((t * is_timed, n) for t, n in versions[version])
            ],
        )


def _monitor(reference: Reference, settings: Settings) -> DriftMonitor:
    return DriftMonitor(
        test := reference.window_test, settings.alert_rule, {step.text: step for step in test.steps}
    )


def _scored(
    reference: Reference, log: Sequence[Conversation], observed: Sequence[Observation], settings: Settings
) -> list[Observation]:
    scores = reference.score(
        (log[one.id] for one in observed), false_alarm_rate=settings.conversation_false_alarm_rate
    )
    return [replace(one, score=score) for one, score in zip(observed, scores, strict=True)]


def _judged(
    reference: Reference, log: Sequence[Conversation], verdict: Verdict, tested: Sequence[Observation]
) -> Judged:
    worst, steps = [tested[row] for row in verdict.worst], reference.window_test.steps
    departures = [departure(masked([log[one.id]])[0], one.score, steps) for one in worst]
    return Judged(
        verdict,
        departures,
        [Affected(log[tested[row].id].conversation_id, turn) for row, turn in verdict.affected],
    )
