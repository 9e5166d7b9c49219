"""What a comparison counts outright, with no model: the outcome, the declared rules, and silence."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from offscript.references.conditions import OutcomeField
from offscript.rules.declared import Rules
from offscript.rules.gaps import report_on
from offscript_consumers.conversation import Conversation


class Measure(NamedTuple):
    kind: str
    description: str
    # By position in the log. A conversation of which it is not known is left out.
    holds: Mapping[int, bool]
    # The turn to quote, where that is not the last.
    turns: Mapping[int, int] = {}


def is_answered(conversation: Conversation) -> bool:
    return any(turn.role != "user" and turn.text.strip() for turn in conversation.turns)


def measures_of(
    log: Sequence[Conversation], field: OutcomeField | None, rules: Rules | None
) -> list[Measure]:
    found = [*(_of_outcome(log, field) if field else ()), *(_of_rules(log, rules) if rules else ())]
    silent = {row: not is_answered(conversation) for row, conversation in enumerate(log)}
    found.append(Measure("no_reply", "the agent never answers", silent))
    return [one for one in found if one.kind in ("outcome", "rule") or any(one.holds.values())]


def _of_outcome(log: Sequence[Conversation], field: OutcomeField) -> Iterator[Measure]:
    by_value = field.values_in(log)
    yield from (Measure("outcome", words, holds) for words, holds in by_value.items())
    lacks = {row: not any(row in holds for holds in by_value.values()) for row in range(len(log))}
    yield Measure("no_outcome", f"{field.conditions[0].field} is not logged", lacks)


def _of_rules(log: Sequence[Conversation], rules: Rules) -> Iterator[Measure]:
    report, rows = report_on(rules, log), range(len(log))
    if len(report.rules) > 1:
        # A careless version breaks many rules, each too seldom to show.
        turns = sorted((v.turn, row) for rule in report.rules for row, v in rule.broken_in.items())
        first = {row: turn for turn, row in reversed(turns)}
        yield Measure("rule", "some rule is broken", {row: row in first for row in rows}, first)
    for rule in report.rules:
        name, broken, unsure = rule.rule, rule.broken_in, rule.not_judged_in
        shown = {row: call.turn for row, call in (broken | unsure).items()}
        # A misspelt rule is never broken, and would pass for a kept rule.
        unseen = ", ".join(one.step for one in rule.never_occurs)
        words = f"the rule {name} is broken" + (unseen and f" (neither version has {unseen})")
        yield Measure("rule", words, {row: row in broken for row in rows if row not in unsure}, shown)
        yield Measure(
            "not_judged", f"the rule {name} cannot be judged", {n: n in unsure for n in rows}, shown
        )
