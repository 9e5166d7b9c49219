"""The result of comparing one window with its reference."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

from offscript.detector import NEW, Pattern, PatternKind

Status = Literal["ok", "drift", "reworded", "traffic_change", "too_little_data"]

FEWEST_CONVERSATIONS = 10
# The API's `kind` is coarser than a pattern's, and its `finding` is None for a change in a step's share.
_KINDS: dict[PatternKind, str] = {
    "missing": "vanished",
    "repeated": "repeats",
    **dict.fromkeys(("out_of_order", "swapped"), "off_procedure"),
    **dict.fromkeys(("too_early", "doubled", "refused", "failed"), "broken_rule"),
}
_NO_FINDING = ("missing", "appeared", "off_procedure", "reworded", "broken_rule", "repeats_less")


@dataclass(frozen=True, slots=True)
class Change:
    """A pattern that more conversations show. Both shares count the conversations that show it."""

    pattern: Pattern
    # In the reference, or what a declared rule tolerates.
    expected: float
    observed: float
    # The 95% interval of the rise.
    interval: tuple[float, float] | None = None

    @property
    def description(self) -> str:
        return str(self.pattern)

    @property
    def kind(self) -> str:
        return "new_step" if self.step == NEW else _KINDS.get(self.pattern.kind, self.pattern.kind)

    @property
    def finding(self) -> str | None:
        return None if self.pattern.kind in _NO_FINDING else self.pattern.kind

    @property
    def step(self) -> int | None:
        """A number into `Reference.steps`; -1 is a new step, -3 the start and -4 the end."""
        return self.pattern.number

    @property
    def after(self) -> int | None:
        return next((step.number for step in self.pattern.after), None)

    @property
    def reference_share(self) -> float:
        """As `expected`, but for a missing step the share that has the step."""
        return self._having_step(self.expected)

    @property
    def live_share(self) -> float:
        return self._having_step(self.observed)

    def _having_step(self, share: float) -> float:
        return round(1 - share, 15) if self.pattern.kind == "missing" else share

    def named(self, names: Mapping[str, str]) -> Self:
        return replace(self, pattern=self.pattern.named(names))

    def as_json(self) -> dict[str, Any]:
        named = "kind", "description", "step", "after", "finding"
        shares = "expected", "observed", "interval", "reference_share", "live_share"
        return {name: getattr(self, name) for name in named + shares}


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    conversations: int
    flowkl: float
    threshold: float
    # The largest unexplained move in the share of a step, or of conversations that break a rule.
    step_shift: float = 0.0
    step_shift_threshold: float = 1.0
    # The leading one first. Empty unless the window has drifted or its traffic has changed.
    changes: tuple[Change, ...] = ()
    # The estimated share of conversations that are off procedure, and its 95% interval.
    off_procedure_share: float = 0.0
    off_procedure_interval: tuple[float, float] = (0.0, 1.0)
    # Whether users say other things than in the reference, perhaps in reply to a change in the agent.
    traffic_changed: bool = False
    # Positions in the window of the most surprising conversations that show the leading change.
    worst: tuple[int, ...] = ()
    # Every conversation that shows the leading change: its position, and its worst turn.
    affected: tuple[tuple[int, int], ...] = ()
    # Whether the agent words things differently. It can go together with drift.
    wording_changed: bool = False
    # If the sequential test fired the alert: how many of the latest conversations these figures describe.
    sequence: int | None = None

    @property
    def drifted(self) -> bool:
        return self.status == "drift"

    @property
    def reasons(self) -> tuple[str, ...]:
        """Which tests found drift: "flowkl", "step_shift" or, if that is to alert, "wording"."""
        over = {"flowkl": self.flowkl > self.threshold}
        over["step_shift"] = self.step_shift > self.step_shift_threshold
        found = tuple(name for name, is_over in over.items() if is_over) or ("wording",)
        return found if self.drifted else ()

    def named(self, names: Mapping[str, str]) -> Self:
        return replace(self, changes=tuple(change.named(names) for change in self.changes))

    def as_json(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        changes = [change.as_json() for change in self.changes]
        return {"drifted": self.drifted, "reasons": self.reasons, **own, "changes": changes}
