"""Lay a flow graph out: the steps in one column, ways around them on the right, and ways back on the left."""

import math
from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from offscript.detector import END, NEW, START, Step, step_at
from offscript.monitor.flow_graph import FlowGraph, Part
from offscript.views import View

Point = tuple[float, float]

# In pixels.
BOX_WIDTH, LINE_HEIGHT, BOX_PADDING, MARGIN = 236, 16, 30, 6
TERMINAL_SIZE = (64, 24)
LINE_CELLS, MOST_LINES = 32, 3
GAP, LANE, CORNER, LABEL_WIDTH = 30, 14, 8, 88
_NAMES = {START: "Start", END: "End", NEW: "A step that the reference lacks"}


class Box(View):
    part: Part
    name: str
    kind: str
    x: float
    y: float
    width: float
    height: float
    lines: int


class Arrow(View):
    part: Part
    path: str
    # Where a marked transition's shares go.
    label: Point | None


class Drawing(View):
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]
    rare_steps: int

    def name(self, step: int) -> str:
        return next(box.name for box in self.boxes if box.part.step == step)


def draw(graph: FlowGraph, steps: Sequence[Step]) -> Drawing:
    parts = sorted(graph.steps, key=lambda part: _place(part.step, graph))
    rows: dict[int | None, int] = {part.step: row for row, part in enumerate(parts)}
    spans = {link: (rows[link.after], rows[link.step]) for link in graph.transitions}
    around, right = _lanes({link: span for link, span in spans.items() if span[1] > span[0] + 1})
    back, left = _lanes({link: span for link, span in spans.items() if span[1] <= span[0]})
    middle, y, boxes = MARGIN + left + BOX_WIDTH / 2, float(MARGIN), []
    for part in parts:
        boxes.append(box := _box(part, steps, middle, y))
        y += box.height + GAP
    arrows = []
    # Marked arrows come last, so that they lie on top.
    for link in sorted(spans, key=lambda link: bool(link.mark)):
        start, end = (boxes[row] for row in spans[link])
        if link in around or link in back:
            lane = BOX_WIDTH / 2 + around[link] if link in around else -BOX_WIDTH / 2 - back[link]
            path, label = _detour(start, end, middle + lane)
        else:
            path = f"M{middle},{end.y - GAP} L{middle},{end.y}"
            label = middle + LABEL_WIDTH / 2, end.y - GAP / 2
        arrows.append(Arrow(link, path, label if link.mark else None))
    return Drawing(left + BOX_WIDTH + right + 2 * MARGIN, y - GAP + MARGIN, boxes, arrows, graph.rare_steps)


def _place(step: int, graph: FlowGraph) -> float:
    """Steps are numbered in their usual order. A step without a number follows its main way in."""
    if step >= 0 or step in (START, END):
        return {START: -math.inf, END: math.inf}.get(step, step)
    ways = [link for link in graph.transitions if link.step == step and link.after != step]
    return max(-1, max(ways, key=lambda link: link.size).after or 0) + 0.5 if ways else -0.5


def _lanes(spans: Mapping[Part, tuple[int, int]]) -> tuple[dict[Part, float], float]:
    """Each link's distance from the column, and the room for all. Marked links lie outermost."""
    lanes: list[list[Part]] = []
    for link in sorted(spans, key=lambda link: (bool(link.mark), abs(spans[link][1] - spans[link][0]))):
        first, last = sorted(spans[link])
        alike = (lane for lane in lanes if bool(lane[0].mark) == bool(link.mark))
        clear = (lane for lane in alike if all(max(spans[o]) < first or min(spans[o]) > last for o in lane))
        if (free := next(clear, None)) is None:
            lanes.append(free := [])
        free.append(link)
    distances: dict[Part, float] = {}
    room = float(CORNER)
    for lane in lanes:
        width = LABEL_WIDTH if lane[0].mark else LANE
        distances |= dict.fromkeys(lane, room + width / 2)
        room += width
    return distances, room


def _detour(start: Box, end: Box, lane: float) -> tuple[str, Point]:
    """An arrow leaves a box low and enters a box high, so that ways out and ways in stay apart."""
    is_right = lane > start.x
    x0, x1 = (box.x + box.width * is_right for box in (start, end))
    y0, y1 = round(start.y + 0.7 * start.height, 1), round(end.y + 0.3 * end.height, 1)
    turn, bend = lane - (CORNER if is_right else -CORNER), CORNER if y1 > y0 else -CORNER
    out = f"L{turn},{y0} Q{lane},{y0} {lane},{y0 + bend}"
    back = f"L{lane},{y1 - bend} Q{lane},{y1} {turn},{y1}"
    return f"M{x0},{y0} {out} {back} L{x1},{y1}", (lane, (y0 + y1) / 2)


def _box(part: Part, steps: Sequence[Step], middle: float, y: float) -> Box:
    name = _NAMES.get(part.step) or step_at(steps, part.step).text
    lines = min(math.ceil(cell_len(name) / LINE_CELLS), MOST_LINES)
    if part.step in (START, END):
        kind, (width, height) = "terminal", TERMINAL_SIZE
    else:
        kind = "tool" if step_at(steps, part.step).is_tool else "said"
        width, height = BOX_WIDTH, BOX_PADDING + LINE_HEIGHT * lines
    return Box(part, name, kind, middle - width / 2, y, width, height, lines)
