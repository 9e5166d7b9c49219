"""The result of comparing one window with its reference."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from offscript.detector import FindingKind

Status = Literal["ok", "drift", "reworded", "traffic_change", "too_little_data"]
ChangeKind = Literal[
    "appeared", "vanished", "repeats", "repeats_less", "new_step", "off_procedure", "broken_rule", "reworded"
]

FEWEST_CONVERSATIONS = 10


@dataclass(frozen=True, slots=True)
class Change:
    """Something that more or fewer conversations have. It names the reference's steps, never live text."""

    kind: ChangeKind
    description: str
    # Numbers into `Reference.steps`; -1 is a new step, -3 the start and -4 the end.
    step: int | None
    # For a new step, the one before it. For a broken rule, the step that should have come first.
    after: int | None
    reference_share: float
    live_share: float
    # What went wrong in each conversation, unless the change is in the share of a step.
    finding: FindingKind | None = None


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
    # Whether users open with other requests than in the reference. It can go together with drift.
    traffic_changed: bool = False
    # Positions in the window of the most surprising conversations that show the leading change.
    worst: tuple[int, ...] = ()
    # Every conversation that shows the leading change: its position, and the turn at which it does.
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
        over = {
            "flowkl": self.flowkl > self.threshold,
            "step_shift": self.step_shift > self.step_shift_threshold,
        }
        found = tuple(name for name, is_over in over.items() if is_over) or ("wording",)
        return found if self.drifted else ()

    def as_json(self) -> dict[str, Any]:
        return {"drifted": self.drifted, "reasons": self.reasons, **asdict(self)}
