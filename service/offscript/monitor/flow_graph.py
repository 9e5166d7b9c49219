"""A window's flow beside its reference's, thinned until a person can read it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from offscript.detector import END, MINOR, NEW, PARAMETERS, START
from offscript.monitor.verdict import Change

RARE_STEP_SHARE, MAIN_ROAD_SHARE = 0.05, 0.3
MOST_MARKED_TRANSITIONS = 6
_MARKS = {"appeared": "appeared", "new_step": "appeared", "vanished": "vanished", "repeats": "repeats"}


class PathFeatures:
    """For some conversations' paths: how many have each step, and each step after another."""

    def __init__(self, paths: Sequence[Sequence[int]]) -> None:
        self._size, self.steps, self.links = len(paths), Counter[int](), Counter[tuple[int, int]]()
        for path in paths:
            named = [step for step in path if step != MINOR]
            self.steps.update(set(named))
            self.links.update({(b, a) for a, b in pairwise([START, *named, END]) if a != b})

    def share(self, step: int, after: int | None = None) -> float:
        return (self.steps[step] if after is None else self.links[step, after]) / self._size

    def step_shares(self, steps: int) -> list[float]:
        return list(map(self.share, range(steps)))


@dataclass(frozen=True, slots=True)
class Part:
    """A step; or with `after`, a transition."""

    step: int
    after: int | None
    reference_share: float
    live_share: float
    mark: str = ""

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

    def part(step: int, after: int | None, mark: str = "") -> Part:
        return Part(step, after, reference.share(step, after), live.share(step, after), mark)

    drawn = [change for change in reversed(changes) if change.kind in _MARKS]
    marks = {c.step: _MARKS[c.kind] for c in drawn if c.after is None or c.kind == "new_step"}
    every = [part(step, None, marks.get(step, "")) for step in sorted(reference.steps | live.steps)]
    common = [step for step in every if step.mark or (step.size >= RARE_STEP_SHARE and step.step != NEW)]
    steps = [Part(START, None, 1, 1), *common, Part(END, None, 1, 1)]

    shown = {step.step for step in steps}
    links = [part(*link) for link in sorted(reference.links | live.links) if set(link) <= shown]
    kept = {link: link for link in links if link.size >= MAIN_ROAD_SHARE}
    # Each step keeps its main way in and out, so that none floats free.
    for step in shown:
        for ways in ([t for t in links if t.step == step], [t for t in links if t.after == step]):
            if main := max(ways, key=lambda way: (way.reference_share, way.live_share), default=None):
                kept[main] = main
    reported = {link for link in links for c in drawn if (c.step, c.after) == (link.step, link.after)}
    moved = [link for link in links if link in reported or (changes and _has_moved(link))]
    moved.sort(key=lambda link: (link not in reported, -abs(link.live_share - link.reference_share)))
    for link in moved[:MOST_MARKED_TRANSITIONS]:
        kept[link] = replace(link, mark="appeared" if link.live_share > link.reference_share else "vanished")
    rare_steps = sum(step.step >= 0 and step not in common for step in every)
    return FlowGraph(steps, [kept[link] for link in links if link in kept], rare_steps)


def _has_moved(part: Part) -> bool:
    least = max(PARAMETERS.least_difference, PARAMETERS.least_relative_difference * part.reference_share)
    return abs(part.live_share - part.reference_share) >= least
