"""Declared rules, and holding conversations against them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from offscript.detector import (
    CONVERSATION_FALSE_ALARM_RATE,
    Breach,
    Guidance,
    History,
    Pattern,
    Rule,
    Violation,
    proposed_from,
    step_in_words,
)
from offscript.encoding.encoder import Encoder, Progress
from offscript.monitor.tolerance import RuleMonitor
from offscript.references.embedding import ConversationLike, checked, in_any_format
from offscript.references.reference import SCORED_TOGETHER, Reference
from offscript.rules.histories import HistoryReader
from offscript_consumers.conversation import Conversation
from offscript_consumers.events import digest

NO_WORKFLOW = "default"


@dataclass(frozen=True)
class Declared:
    name: str
    rule: Rule
    # The share of conversations that may break it.
    tolerate: float = 0.0

    @cached_property
    def descriptions(self) -> dict[Breach, str]:
        return {breach: self.rule.in_words(breach) for breach in get_args(Breach)}

    @cached_property
    def definition(self) -> str:
        """A rule that was edited starts afresh, unless only its tolerance changed."""
        return digest(self.rule.in_words())

    def monitor(self, period_seconds: float, fewest_conversations: int) -> RuleMonitor:
        pattern = Pattern("broken_rule", rule=self.name, words=self.rule.in_words())
        return RuleMonitor(pattern, self.tolerate, period_seconds, fewest_conversations)

    @property
    def mentions(self) -> list[str]:
        """What it names that should occur now and then. A forbidden step should not."""
        rule = self.rule
        steps = (*(() if rule.at_most == 0 else rule.step), *rule.after, *rule.then)
        return list(dict.fromkeys([*(step_in_words((step,)) for step in steps), *map(_argument, rule.same)]))


@dataclass(frozen=True, slots=True)
class Outcome:
    """Of one conversation."""

    violations: tuple[Violation, ...]
    # Those of the rules' `mentions` that it has.
    occurred: frozenset[str]

    @property
    def broken(self) -> dict[str, int]:
        """The first turn that broke each rule."""
        return {violation.rule: violation.turn for violation in reversed(self.violations)}


class Rules:
    """Immutable, and safe to share between threads. Get one from `load_rules`."""

    def __init__(
        self, declared: Sequence[Declared], workflow: str | None, encoder: Callable[[], Encoder]
    ) -> None:
        # The one workflow in which they hold, if the file names one.
        self.workflow = workflow
        # For Offscript's own packages. These may change in any release.
        self.declared, self._encoder = declared, encoder

    def __repr__(self) -> str:
        return f"<Rules {[one.name for one in self.declared]}>"

    def check(self, conversations: Iterable[ConversationLike]) -> list[Violation]:
        """Every turn that breaks a rule. `required` and `then` apply to finished conversations only."""
        return [found for outcome in self.outcomes(checked(conversations)) for found in outcome.violations]

    def guard(
        self,
        conversation: object,
        *,
        reference: Reference | None = None,
        false_alarm_rate: float = CONVERSATION_FALSE_ALARM_RATE,
    ) -> Guidance:
        """As `Reference.guard`, and with its answer if given one. The last turn may be a proposed call."""
        so_far = replace(in_any_format(conversation), finished=False)
        workflow = self.workflow or so_far.workflow or NO_WORKFLOW
        guidance = Guidance(workflow, len(so_far.turns), False, None, None, (), (), 0.0)
        if reference is not None:
            guidance = reference.guard(so_far, false_alarm_rate=false_alarm_rate)
        found = self.outcomes([so_far])[0].violations
        if found and (guidance.off_track_turn is None or found[0].turn < guidance.off_track_turn):
            turn = found[0].turn
            guidance = replace(
                guidance, off_track=True, off_track_turn=turn, departure_turn=turn, expected_steps=()
            )
        is_clear = all(one.turn < proposed_from(so_far.turns) for one in found[-1:])
        return replace(guidance, violations=found, may_proceed=guidance.may_proceed and is_clear)

    def outcomes(
        self, conversations: Sequence[Conversation], progress: Progress | None = None
    ) -> list[Outcome]:
        parts = (
            conversations[at : at + SCORED_TOGETHER] for at in range(0, len(conversations), SCORED_TOGETHER)
        )
        return [
            self._outcome(*own)
            for part in parts
            for own in zip(part, self._reader.read(part, progress), strict=True)
        ]

    @cached_property
    def _reader(self) -> HistoryReader:
        return HistoryReader([one.rule for one in self.declared], self._encoder)

    def _outcome(self, conversation: Conversation, history: History) -> Outcome:
        found: dict[tuple[int, str], Violation] = {}
        occurred, last = set[str](), max(len(conversation.turns) - 1, 0)
        is_certain = _despite_gap(conversation)
        for one in self.declared:
            rule = one.rule
            for breach, turn in history.breaches(rule):
                if not is_certain(rule, breach, turn):
                    continue
                words = one.descriptions[breach]
                violation = Violation(one.name, conversation.conversation_id, min(turn, last), words)
                found.setdefault((violation.turn, one.name), violation)
            steps = (*rule.step, *rule.after, *rule.then)
            occurred.update(step_in_words((step,)) for step in steps if history.of((step,)))
            calls = history.of(rule.step) if rule.same else ()
            occurred.update(_argument(name) for name in rule.same for c in calls if c.values_of(name))
        return Outcome(tuple(sorted(found.values(), key=lambda one: one.turn)), frozenset(occurred))


def _despite_gap(conversation: Conversation) -> Callable[[Rule, Breach, int], bool]:
    """Whether a breach stands, whatever a rejected record of this conversation held."""
    gap, answered = (
        conversation.gap,
        {t.result is not None for t in conversation.turns if t.role == "tool_call"},
    )

    def is_certain(rule: Rule, breach: Breach, turn: int) -> bool:
        if gap is None or breach == "failed" or rule.at_most == 0:
            return True
        # The lost record may be a result that shows a repeat to have been a retry.
        return breach != "missing" and (turn < gap or (breach == "doubled" and len(answered) == 1))

    return is_certain


def _argument(name: str) -> str:
    return f"the argument {name}"
