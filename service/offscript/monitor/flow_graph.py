"""A window's flow beside its reference's, thinned until a person can read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from offscript.detector import END, NEW, PARAMETERS, START
from offscript.monitor.path_features import Feature, PathFeatures
from offscript.monitor.verdict import Change

Mark = Literal["appeared", "vanished", "repeats", ""]

RARE_STEP_SHARE, MAIN_ROAD_SHARE = 0.05, 0.3
MOST_MARKED_TRANSITIONS = 6
_MARKS: dict[str, Mark] = {
    "appeared": "appeared",
    "new_step": "appeared",
    "vanished": "vanished",
    "repeats": "repeats",
}


@dataclass(frozen=True, slots=True)
class Part:
    """A step; or with `after`, a transition."""

    step: int
    after: int | None
    reference_share: float
    live_share: float
    mark: Mark = ""

    @property
    def size(self) -> float:
        return max(self.reference_share, self.live_share)


@dataclass(frozen=True, slots=True)
class FlowGraph:
    steps: list[Part]
    transitions: list[Part]
    rare_steps: int


def flow_graph(reference: PathFeatures, live: PathFeatures, changes: Sequence[Change]) -> FlowGraph:
    """Steps are marked as the verdict's `changes` say. Only a window with changes has marked transitions."""

    def part(feature: Feature, mark: Mark = "") -> Part:
        return Part(feature.step, feature.after, reference.share(feature), live.share(feature), mark)

    features = sorted(reference.counts.keys() | live.counts.keys())
    marks = {
        change.step: _MARKS[change.kind]
        for change in reversed(changes)
        if change.kind in _MARKS and (change.after is None or change.kind == "new_step")
    }
    every = [part(feature, marks.get(feature.step, "")) for feature in features if feature.kind == "step"]
    common = [step for step in every if step.mark or (step.size >= RARE_STEP_SHARE and step.step != NEW)]
    steps = [Part(START, None, 1, 1), *common, Part(END, None, 1, 1)]

    shown = {step.step for step in steps}
    links = [t for t in features if t.kind == "transition" and {t.step, t.after} <= shown]
    told = {
        Feature("transition", c.step, c.after) for c in changes if c.kind in _MARKS and c.step is not None
    }
    moved = [t for t in links if t in told or (changes and _has_moved(part(t)))]
    moved.sort(key=lambda t: (t not in told, -abs(live.share(t) - reference.share(t))))
    kept = {t: part(t) for t in links if part(t).size >= MAIN_ROAD_SHARE}
    # Each step keeps its main way in and out, so that none floats free.
    for step in shown:
        for own in ([t for t in links if t.step == step], [t for t in links if t.after == step]):
            if main := max(own, key=lambda t: (reference.share(t), live.share(t)), default=None):
                kept[main] = part(main)
    for feature in moved[:MOST_MARKED_TRANSITIONS]:
        kept[feature] = part(
            feature, "appeared" if live.share(feature) > reference.share(feature) else "vanished"
        )
    return FlowGraph(
        steps,
        [kept[feature] for feature in sorted(kept)],
        sum(step.step >= 0 and step not in common for step in every),
    )


def _has_moved(part: Part) -> bool:
    least = max(PARAMETERS.least_difference, PARAMETERS.least_relative_difference * part.reference_share)
    return abs(part.live_share - part.reference_share) >= least
