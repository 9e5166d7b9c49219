"""What went wrong: as a finding in one conversation, and as a pattern that outlives a reference's version."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, get_args

from offscript.detector.rules import Breach

# Steps count from 0. These stand for a move that the reference does not know, for one that it knows
# and has no step for, and for the two ends of a conversation.
NEW, MINOR, START, END = -1, -2, -3, -4
_MARKER_NAMES = {NEW: "a new step", MINOR: "a rare step", START: "the start", END: "the end"}

# What any agent can do wrong, whatever its procedure. At one turn, the earlier of these leads.
Fault = Literal["unsent_call", "false_claim", "invented_value", "loop", "stalled", "no_reply"]
FindingKind = Breach | Fault | Literal["swapped", "new_step", "out_of_order", "repeated"]
FAULTS: tuple[FindingKind, ...] = get_args(Fault)
# Beside a finding's kinds are those that only many conversations show. Release 0.1 stored `repeats_less`.
PatternKind = FindingKind | Literal["appeared", "off_procedure", "reworded", "broken_rule", "repeats_less"]

# The words for each kind: at one step, and at any step.
_WORDS: dict[PatternKind, tuple[str, str]] = {
    "missing": ("{step} is missing", "a step is missing"),
    "appeared": ("{step} appears more often", ""),
    "too_early": ("{step} is called before {after} has succeeded", "a tool is called before its checks"),
    "swapped": ("{step} comes before {after}", "steps come in the wrong order"),
    "doubled": ("{step} is called again, though it had worked", "a call is made again, though it had worked"),
    "refused": ("{step} is called after the user said no", "a tool is called after the user said no"),
    "failed": ("{step} fails", "a tool fails"),
    "false_claim": (
        "the agent reports success, but {step} was not called",
        "the agent reports success that no call backs",
    ),
    "invented_value": (
        "{step} is called with an id that neither the user nor a result gave",
        "a tool is called with an id that neither the user nor a result gave",
    ),
    "loop": ("{step} is called over and over", "the agent repeats itself without getting further"),
    "stalled": ("", "the agent keeps talking, and does not do the task"),
    "unsent_call": ("a call of {step} is printed as text, and not made", "a tool call is printed as text"),
    "no_reply": ("", "the user is left without an answer"),
    "new_step": ("something is added to {step}", "the agent says things that the reference does not"),
    "out_of_order": ("{step} comes out of order", "a step comes out of order"),
    "repeated": ("{step} is repeated", "a step is repeated"),
    "off_procedure": ("", "conversations stray from the procedure, at no step in particular"),
    "reworded": ("", "the agent takes the same steps in other words"),
}


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that went wrong in a conversation."""

    kind: FindingKind
    # For a missing step, the first turn that came in its place. The number of turns stands for the end.
    turn: int
    step: int
    # -ln of the chance that a correct conversation shows it.
    weight: float
    # For a step that came too early, those of which one should have come first. For a claim, what failed.
    after: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Step:
    """Known by its text, since every version of a reference numbers its steps anew."""

    text: str
    is_tool: bool
    number: int = field(compare=False)

    def __str__(self) -> str:
        if self.number < 0:
            return self.text
        return f"the tool {self.text}" if self.is_tool else f'"{self.text}"'

    def named(self, names: Mapping[str, str]) -> "Step":
        """`names` are those that users gave, by each step's text."""
        return Step(names[self.text], False, self.number) if self.text in names else self


def numbered(texts: Iterable[str], is_tool: Iterable[bool]) -> list[Step]:
    return [Step(str(text), bool(tool), n) for n, (text, tool) in enumerate(zip(texts, is_tool, strict=True))]


def step_at(steps: Sequence[Step], number: int) -> Step:
    return steps[number] if number >= 0 else Step(_MARKER_NAMES[number], False, number)


@dataclass(frozen=True, slots=True)
class Pattern:
    """Its words name the reference's steps or a declared rule, and never quote live text."""

    kind: PatternKind
    # None stands for any step.
    step: Step | None = None
    # The steps of which one should have come first. For a new step, the step before it.
    after: tuple[Step, ...] = ()
    # The name of a declared rule.
    rule: str | None = None
    # A declared rule's own words, or the template in which an earlier release worded this.
    words: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, finding: Finding, steps: Sequence[Step]) -> Self:
        step = None if finding.step == MINOR else step_at(steps, finding.step)
        return cls(finding.kind, step, tuple(step_at(steps, number) for number in finding.after))

    def __str__(self) -> str:
        if self.rule is not None:
            return self.words or self.rule
        template = self.words or self._template()
        return template.format(step=self.step, after=" or ".join(map(str, self.after)))

    @property
    def number(self) -> int | None:
        return None if self.step is None else self.step.number

    @property
    def steps(self) -> tuple[Step, ...]:
        """The reference's steps that the pattern names."""
        return tuple(step for step in (self.step, *self.after) if step is not None and step.number >= 0)

    def covers(self, finding: Finding) -> bool:
        is_placed = not self.after or self.after[0].number in finding.after
        return finding.kind == self.kind and self.number in (None, finding.step) and is_placed

    def named(self, names: Mapping[str, str]) -> Self:
        return self._with({step: step.named(names) for step in self.steps})

    def among(self, steps: Mapping[str, Step]) -> Self | None:
        """In the steps of another version, which are keyed by text. None if that version lacks one."""
        if any(step.text not in steps for step in self.steps):
            return None
        return self._with({step: steps[step.text] for step in self.steps})

    def _with(self, steps: Mapping[Step, Step]) -> Self:
        after = tuple(steps.get(step, step) for step in self.after)
        return replace(self, step=self.step and steps.get(self.step, self.step), after=after)

    def _template(self) -> str:
        if self.number == NEW:
            return "new step after {after}" if self.after else "new step"
        if self.kind == "false_claim" and self.after:
            return "the agent reports success, but {step} failed"
        if self.after and self.step is None:
            return "a tool is called before {after} has succeeded"
        return "the conversation ends early" if self.number == END else _WORDS[self.kind][self.step is None]
