"""Declared rules, and holding conversations against them."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from operator import methodcaller
from typing import TYPE_CHECKING, Literal

from offscript import detector
from offscript.detector import (
    CONVERSATION_FALSE_ALARM_RATE,
    Guidance,
    History,
    Rule,
    Stance,
    Violation,
    dotted,
    has_field,
)
from offscript.encoding.encoder import Encoder, Progress
from offscript.references.embedding import SCORED_TOGETHER, Log, checked, in_any_format, stances_of
from offscript_consumers.conversation import Conversation, Role, Turn
from offscript_consumers.events import digest
from offscript_consumers.masking import mask

# These load SciPy, which an agent that only checks rules does without.
if TYPE_CHECKING:
    from offscript.monitor.tolerance import RuleMonitor
    from offscript.references.reference import Reference

NO_WORKFLOW = "default"
Severity = Literal["critical", "warning", "info"]
# The encoder is loaded only if a rule needs it.
GetEncoder = Callable[[], Encoder]
# The steps whose calls can show that a name occurs, and the test of a call, unless any call shows it.
Sign = tuple[tuple[str, ...], Callable[[detector.Call], object] | None]
# In a condition, as in `c.tool == "x"`, `"x" != c.tool` or `c.tool in ["x", "y"]`.
_TOOL, _NAME = r"(?<![\w.])(?!args|metadata)\w+\.tool\b", r"""["'][^"']+["']"""
_COMPARED = re.compile(rf"{_TOOL} (?:[=!]=|in) (\[[^]]*]|{_NAME})|({_NAME}) [=!]= {_TOOL}")


@dataclass(frozen=True)
class Declared:
    name: str
    rule: Rule
    # The share of conversations that may break it.
    tolerate: float = 0.0
    severity: Severity = "critical"

    @cached_property
    def definition(self) -> str:
        """A rule that was edited starts afresh, unless only its tolerance or severity changed."""
        return digest(self.rule.in_words())

    def monitor(self, period_seconds: float, fewest_conversations: int) -> "RuleMonitor":
        from offscript.monitor.tolerance import RuleMonitor

        pattern = detector.Pattern("broken_rule", rule=self.name, words=self.rule.in_words())
        return RuleMonitor(pattern, self.tolerate, period_seconds, fewest_conversations)

    @cached_property
    def steps(self) -> tuple[str, ...]:
        """The rule's steps, and the tools that its conditions look for among `calls`."""
        sources = (source for source in (self.rule.when, self.rule.only_if) if source and "calls" in source)
        compared = ("".join(sides) for source in sources for sides in _COMPARED.findall(source))
        return *self.rule.steps, *(name[1:-1] for text in compared for name in re.findall(_NAME, text))

    @cached_property
    def mentions(self) -> list[str]:
        """What the rule names that should occur now and then. A forbidden step should not."""
        forbidden = self.rule.step if self.rule.at_most == 0 else ()
        return [name for name, (steps, is_in) in self.signs.items() if is_in or steps[0] not in forbidden]

    @cached_property
    def signs(self) -> dict[str, Sign]:
        """By all that the rule names: its steps, arguments and fields."""
        rule = self.rule
        signs: dict[str, Sign] = {detector.step_in_words((step,)): ((step,), None) for step in self.steps}
        for name in (*rule.same, *rule.sourced):
            signs[f"the argument {name}"] = rule.step, methodcaller("values_of", name)
        for path in rule.fields:
            signs[dotted(path)] = (
                rule.step if path[0] == "args" else (path[1] or "",),
                partial(has_field, path),
            )
        return signs


@dataclass(frozen=True, slots=True)
class Outcome:
    """What the rules found in one conversation."""

    violations: tuple[Violation, ...]
    # Those of the rules' `mentions` that the conversation has.
    occurred: frozenset[str]
    # The calls at which a rule could not be judged, each with the reason.
    not_judged: tuple[Violation, ...] = ()

    @property
    def broken(self) -> dict[str, int]:
        """The first turn that broke each rule."""
        return {violation.rule: violation.turn for violation in reversed(self.violations)}


class Rules:
    """Immutable, and safe to share between threads. Get one from `load_rules`."""

    def __init__(self, declared: Sequence[Declared], workflow: str | None, encoder: GetEncoder) -> None:
        # The one workflow in which the rules hold, if the file names one.
        self.workflow = workflow
        # For Offscript's own packages. These may change in any release.
        self.declared, self._encoder = declared, encoder
        self._steps = {step for one in declared for step in one.rule.step}

    def __repr__(self) -> str:
        return f"<Rules {[rule.name for rule in self.declared]}>"

    def check(self, conversations: Log) -> list[Violation]:
        """Every turn that breaks a rule. `required` and `then` apply to finished conversations only."""
        return [found for outcome in self.outcomes(checked(conversations)) for found in outcome.violations]

    def guard(
        self,
        conversation: object,
        *,
        reference: "Reference | None" = None,
        false_alarm_rate: float = CONVERSATION_FALSE_ALARM_RATE,
    ) -> Guidance:
        """As `Reference.guard`, and with its answer if given one. The last turn may be a proposed call."""
        so_far = replace(in_any_format(conversation), finished=False)
        workflow = self.workflow or so_far.workflow or NO_WORKFLOW
        guidance = Guidance(workflow, len(so_far.turns), False, None, None, (), (), 0.0)
        if reference is not None:
            guidance = reference.guard(so_far, false_alarm_rate=false_alarm_rate)
        (outcome,) = self.outcomes([so_far])
        found, guidance = outcome.violations, replace(guidance, not_judged=outcome.not_judged)
        if found and (guidance.off_track_turn is None or found[0].turn < guidance.off_track_turn):
            turn = found[0].turn
            guidance = replace(guidance, off_track_turn=turn, departure_turn=turn, expected_steps=())
        is_clear = not found or found[-1].turn < detector.proposed_from(so_far.turns)
        off_track, may_proceed = guidance.off_track_turn is not None, guidance.may_proceed and is_clear
        return replace(guidance, off_track=off_track, violations=found, may_proceed=may_proceed)

    def concern(self, turn: Turn) -> bool:
        """Whether a rule can be broken at this turn of the agent."""
        if turn.role == "agent":
            return any(isinstance(step, detector.Says) for step in self._steps)
        return bool(self._on_tool(turn.text))

    def _on_tool(self, tool: str) -> list[Declared]:
        steps = {step for step in self._steps if fnmatchcase(tool, step) or tool == step}
        return [one for one in self.declared if not steps.isdisjoint(one.rule.step)]

    def at_last_call(self, so_far: Conversation) -> Outcome:
        """Reads only the rules on that tool, so the other rules cost no time and need no encoder."""
        own, last = self._on_tool(so_far.turns[-1].text), len(so_far.turns) - 1
        if not own:
            return Outcome((), frozenset())
        (history,) = histories_of([so_far], [one.rule for one in own], self._encoder)
        return _outcome(own, so_far, history, since=last)

    def outcomes(
        self, conversations: Sequence[Conversation], progress: Progress | None = None
    ) -> list[Outcome]:
        outcomes, rules = list[Outcome](), [declared.rule for declared in self.declared]
        for start in range(0, len(conversations), SCORED_TOGETHER):
            part = conversations[start : start + SCORED_TOGETHER]
            histories = histories_of(part, rules, self._encoder, progress)
            outcomes += map(partial(_outcome, self.declared), part, histories)
        return outcomes


def _outcome(
    rules: Sequence[Declared], conversation: Conversation, history: History, since: int = 0
) -> Outcome:
    broken, unjudged = dict[tuple[int, str], Violation](), dict[tuple[int, str], Violation]()
    last, gap = max(len(conversation.turns) - 1, 0), conversation.gap
    # If only some calls have a result, a lost record may be one that shows a repeat to have been a retry.
    may_lack_result = len({t.result is None for t in conversation.turns if t.role == "tool_call"}) != 1
    evident = ("failed", "loop") if may_lack_result else ("failed", "loop", "doubled", "too_late")
    for declared in rules:
        name, rule = declared.name, declared.rule
        for breach, turn, words in history.explained(rule, since):
            # A breach must stand whatever a rejected record of this conversation held.
            is_evident = (breach in evident or rule.at_most == 0) and not rule.when
            found, at = unjudged if breach == "not_judged" else broken, min(turn, last)
            stands = gap is None or is_evident or (turn < gap and breach != "missing")
            if stands and at >= since and (at, name) not in found:
                description = words() if words else rule.in_words(breach)
                found[at, name] = Violation(name, conversation.conversation_id, at, description)
    unjudged = {key: one for key, one in unjudged.items() if key not in broken}
    return Outcome(_by_turn(broken), _occurring(() if since else rules, history), _by_turn(unjudged))


def _by_turn(found: dict[tuple[int, str], Violation]) -> tuple[Violation, ...]:
    return tuple(sorted(found.values(), key=lambda violation: violation.turn))


def _occurring(rules: Sequence[Declared], history: History) -> frozenset[str]:
    found = set[str]()
    for declared in rules:
        for name, (steps, is_in) in declared.signs.items():
            if name not in found and (calls := history.of(steps)) and (not is_in or any(map(is_in, calls))):
                found.add(name)
    return frozenset(found)


def histories_of(
    log: Sequence[Conversation], rules: Sequence[Rule], encoder: GetEncoder, progress: Progress | None = None
) -> list[History]:
    """Only the texts that these rules need are embedded."""
    stances, said = {}, {}
    if any(rule.confirmed or rule.unless_refused for rule in rules):
        _, masked = _texts(log, "user")
        # An answer may stand anywhere in a long turn.
        texts = list({part for text in masked for part in (text, *detector.answers_in(text))})
        stances = stances_of(texts, encoder(), progress)
    if spoken := {step for rule in rules for step in rule.steps if isinstance(step, detector.Says)}:
        texts, masked = _texts(log, "agent")
        encode = partial(encoder().encode, progress=progress)
        said = dict(zip(texts, detector.steps_said(spoken, masked, encode), strict=True))
    return [_history(conversation, stances, said) for conversation in log]


def _history(conversation: Conversation, stances: dict[str, Stance], said: dict[str, list[str]]) -> History:
    calls, spoken = [], defaultdict(list)
    permissions = detector.Permissions(stances)
    pending = set() if conversation.finished else detector.pending_calls(conversation.turns)
    for index, turn in enumerate(conversation.turns):
        if turn.role == "tool_call":
            call = detector.call_of(turn, index, permissions.stance, pending=index in pending)
            calls.append(permissions.judged(call) if stances else call)
            continue
        for step in said.get(turn.text, ()) if turn.role == "agent" else ():
            call = detector.Call(index, step, {}, "succeeded", permissions.stance)
            spoken[step].append(permissions.judged(call))
        if stances:
            permissions.hear(turn.role, mask(turn.text))
    return History(calls, len(conversation.turns) if conversation.finished else None, spoken, conversation)


def _texts(conversations: Sequence[Conversation], role: Role) -> tuple[list[str], list[str]]:
    """A role's distinct texts, and their masked forms, which are what the service would read."""
    texts = list({turn.text for c in conversations for turn in c.turns if turn.role == role})
    return texts, list(map(mask, texts))
