"""The declared rules' metrics, read from the database at each scrape."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from offscript.operations.rules import RuleVersions
from offscript.store.rule_tallies import RuleState
from offscript_consumers.errors import Unavailable

_LABELS = ("workflow", "agent_version", "rule")
_GAUGES: dict[str, tuple[str, Callable[[RuleState], float]]] = {
    "alerting": ("1 while the rule is broken more than it tolerates.", lambda s: s.alerting),
    "broken_share": (
        "The share of recent conversations that broke it.",
        lambda s: s.broken / max(s.conversations, 1),
    ),
    "tolerated_share": ("The share that may.", lambda s: s.tolerate),
    "conversations": ("The recent conversations that these shares are of.", lambda s: s.conversations),
    "unseen_steps": (
        "Steps of the rule that never occur, which are probably typos.",
        lambda s: len(s.never_occurs),
    ),
}


class RuleCollector(Collector):
    def __init__(self, rules: RuleVersions) -> None:
        self._rules = rules

    def collect(self) -> Iterator[Metric]:
        try:
            labelled = [([s.workflow, s.agent_version, s.rule], s) for s in self._rules.states()]
        except Unavailable:
            return
        meaning = "Turns that broke a declared rule. The same on every copy."
        total = CounterMetricFamily("offscript_rule_violations", meaning, labels=_LABELS)
        words = GaugeMetricFamily(
            "offscript_rule_info", "The rule in words.", labels=(*_LABELS, "description")
        )
        for labels, state in labelled:
            total.add_metric(labels, state.violations)
            words.add_metric([*labels, state.description], 1)
        yield from (total, words)
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"offscript_rule_{name}", meaning, labels=_LABELS)
            for labels, state in labelled:
                gauge.add_metric(labels, read(state))
            yield gauge
