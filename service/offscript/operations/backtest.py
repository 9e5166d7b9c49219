"""What the service would make of a log's conversations: as one window, or replayed through the monitor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from offscript.detector import Departure, departure
from offscript.monitor.drift import AlertRule, DriftMonitor, DriftState
from offscript.monitor.monitor import Observation
from offscript.monitor.tolerance import RuleState
from offscript.monitor.verdict import Verdict
from offscript.notation import natural
from offscript.references.reference import Reference
from offscript.rules.gaps import RulesReport
from offscript.settings import Settings
from offscript.views import HIDDEN, INLINE, View
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.events import Record
from offscript_consumers.formats.envelopes import rejoined
from offscript_consumers.masking import masked
from offscript_consumers.sources.kafka.source import topic_reader
from offscript_consumers.sources.reading import Timed


class AffectedTurn(View):
    conversation_id: str
    turn: int


class Judged(View):
    verdict: Verdict = field(metadata=INLINE)
    worst: list[Departure]
    affected: list[AffectedTurn]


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


class PastVersion(View):
    agent_version: str
    conversations: int
    judged_windows: int
    windows: list[PastWindow] = field(metadata=HIDDEN)


class Replay(View):
    conversations: int
    in_open_windows: int
    alert_rule: AlertRule
    versions: list[PastVersion]
    alerts: list[PastAlert]
    windows: list[PastWindow]


class RuleAlert(View):
    rule: str
    agent_version: str
    # The conversation on which the alert fired.
    conversation_id: str
    fired_at: float
    resolved_at: float | None


def check(reference: Reference, log: Sequence[Conversation], settings: Settings) -> Judged:
    judge = _Judge(reference, log, settings)
    observed = judge.scored([Observation(n, 0, 0) for n in range(len(log))])
    return judge.explained(judge.monitor.verdict(observed), observed)


def replay(reference: Reference, past: Sequence[Timed], settings: Settings) -> Replay:
    judge = _Judge(reference, [one.conversation for one in past], settings)
    versions, alerts = [], list[PastAlert]()
    for version, observed in _by_version(past):
        # The last conversations stay in a window that has not closed.
        update = judge.monitor.update(DriftState(), None, judge.scored(observed), lambda _: (), now=-1)
        own, is_firing = [], False
        for number, window in enumerate(update.windows, 1):
            span = {"started_at": window.members[0].finished_at, "ended_at": window.members[-1].finished_at}
            judged = judge.explained(window.verdict, window.tested)
            own.append(PastWindow.of(judged, window, id=number, agent_version=version, **span))
            if window.alerting and not is_firing:
                alerts.append(PastAlert(version, number, span["ended_at"]))
            elif is_firing and not window.alerting:
                alerts[-1].resolved_window, alerts[-1].resolved_at = number, span["ended_at"]
            is_firing = window.alerting
        verdicts = sum(window.verdict.status != "too_little_data" for window in own)
        versions.append(PastVersion(version, len(observed), verdicts, own))
    windows = [window for version in versions for window in version.windows]
    left = len(past) - sum(window.verdict.conversations for window in windows)
    return Replay(len(past), left, settings.alert_rule, versions, alerts, windows)


def rule_alerts(report: RulesReport, past: Sequence[Timed], settings: Settings) -> list[RuleAlert]:
    alerts = []
    for (version, observed), rule in product(_by_version(past), report.rules):
        turns = {row: violation.turn for row, violation in rule.broken_in.items()}
        seen = [replace(o, broken_turn=turns.get(o.id)) for o in observed if o.id not in rule.not_judged_in]
        monitor = rule.declared.monitor(settings.rule_period_seconds, settings.window)
        update = monitor.update(RuleState(), None, seen, lambda _: (), observed[-1].finished_at)
        for incident, cause in update.fired_by.items():
            name = past[cause.id].conversation.conversation_id
            alerts.append(RuleAlert(rule.rule, version, name, incident.fired_at, incident.resolved_at))
    return sorted(alerts, key=lambda alert: alert.fired_at)


def topic_records(settings: Settings, since: float | None, until: float | None) -> Iterator[Record]:
    """With a margin on both sides, so that a conversation that crosses an edge shows as doing so."""
    if not settings.topic:
        raise OffscriptError("No topic is set: pass --kafka HOST:PORT --topic NAME.")
    margin = settings.idle_seconds
    with topic_reader(settings.cluster, settings.topic) as reader:
        yield from rejoined(reader.between(since and since - margin, until and until + margin))


def lies_in(first: float, last: float, since: float | None, until: float | None) -> bool:
    return (since is None or first >= since) and (until is None or last < until)


def _by_version(past: Sequence[Timed]) -> Iterator[tuple[str, list[Observation]]]:
    """In order of finishing. Where some have no time, only the log's own order can be trusted."""
    versions = defaultdict(list)
    for number, one in enumerate(past):
        versions[one.conversation.agent_version or NO_VERSION].append((one.last, number))
    for version in sorted(versions, key=natural):
        is_timed = all(time for time, _ in versions[version])
        in_order = sorted((time if is_timed else 0, number) for time, number in versions[version])
        yield version, [Observation(number, time, time) for time, number in in_order]


class _Judge:
    """An observation's id is its conversation's place in the log."""

    def __init__(self, reference: Reference, log: Sequence[Conversation], settings: Settings) -> None:
        self._reference, self._log, self._rate = reference, log, settings.conversation_false_alarm_rate
        test = reference.window_test
        self.monitor = DriftMonitor(test, settings.alert_rule, {step.text: step for step in test.steps})

    def scored(self, observed: Sequence[Observation]) -> list[Observation]:
        scores = self._reference.score((self._log[one.id] for one in observed), false_alarm_rate=self._rate)
        return [replace(one, score=score) for one, score in zip(observed, scores, strict=True)]

    def explained(self, verdict: Verdict, tested: Sequence[Observation]) -> Judged:
        log, steps = [self._log[one.id] for one in tested], self._reference.window_test.steps
        worst = [departure(masked([log[row]])[0], tested[row].score, steps) for row in verdict.worst]
        affected = [AffectedTurn(log[row].conversation_id, turn) for row, turn in verdict.affected]
        return Judged(verdict, worst, affected)
