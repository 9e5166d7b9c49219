"""Lay a flow graph out with Graphviz. It is given sizes and never text."""

import math
import threading
from dataclasses import dataclass

from rich.cells import cell_len

from offscript.drift.flow_graph import FlowGraph, Part
from offscript.flow.steps import END, NEW, START, Steps

# In pixels, which are Graphviz's points.
BOX_WIDTH, LINE_HEIGHT, BOX_PADDING, MARGIN = 236, 16, 30, 6
TERMINAL_SIZE = (64, 24)
LINE_CELLS, MOST_LINES = 35, 3
_NAMES = {START: "Start", END: "End", NEW: "A step that the reference lacks"}
# The library keeps global state.
_GRAPHVIZ = threading.Lock()


@dataclass(frozen=True, slots=True)
class Box:
    part: Part
    name: str
    kind: str
    x: float
    y: float
    width: float
    height: float

    @property
    def lines(self) -> int:
        return _lines(self.name)


@dataclass(frozen=True, slots=True)
class Arrow:
    part: Part
    path: str
    middle: tuple[float, float]


@dataclass(frozen=True, slots=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]
    rare_steps: int


def draw(graph: FlowGraph, steps: Steps) -> Drawing:
    # Loading Graphviz costs memory that a copy whose page nobody opens can save.
    from pygraphviz import AGraph

    names = {part.step: _NAMES.get(part.step) or steps.name(part.step) for part in graph.steps}
    sizes = {step: _size(step, name) for step, name in names.items()}
    with _GRAPHVIZ:
        dot = AGraph(directed=True, nodesep=0.3, ranksep=0.36)
        for step, (width, height) in sizes.items():
            dot.add_node(step, shape="box", label="", fixedsize=True, width=width / 72, height=height / 72)
        for link in graph.transitions:
            # The reference's main road runs straight down, and a way back does not move the steps.
            weight = round(1 + 20 * link.reference_share)
            dot.add_edge(link.after, link.step, weight=weight, constraint=_goes_on(link), arrowsize=0.1)
        dot.layout("dot")
        left, bottom, right, top = map(float, dot.graph_attr["bb"].split(","))
        centres = {step: str(dot.get_node(step).attr["pos"]) for step in sizes}
        curves = [str(dot.get_edge(link.after, link.step).attr["pos"]) for link in graph.transitions]
        dot.close()

    def point(text: str) -> tuple[float, float]:
        x, y = map(float, text.removeprefix("e,").split(","))
        return round(x - left + MARGIN, 1), round(top - y + MARGIN, 1)

    boxes = []
    for part in graph.steps:
        (x, y), (width, height) = point(centres[part.step]), sizes[part.step]
        kind = (
            "terminal"
            if part.step in (START, END)
            else "tool"
            if part.step >= 0 and steps.is_tool[part.step]
            else "said"
        )
        boxes.append(Box(part, names[part.step], kind, x - width / 2, y - height / 2, width, height))
    arrows = []
    for link, curve in zip(graph.transitions, curves, strict=True):
        # The arrow's tip comes first, and then a chain of cubic curves.
        _, start, *rest = map(point, curve.replace("\\\n", "").split())
        path = "M{},{} C".format(*start) + " ".join(f"{x},{y}" for x, y in rest)
        arrows.append(Arrow(link, path, _middle([start, *rest])))
    return Drawing(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN, boxes, arrows, graph.rare_steps)


def _size(step: int, name: str) -> tuple[float, float]:
    if step in (START, END):
        return TERMINAL_SIZE
    return BOX_WIDTH, BOX_PADDING + LINE_HEIGHT * _lines(name)


def _lines(name: str) -> int:
    return min(math.ceil(cell_len(name) / LINE_CELLS), MOST_LINES)


def _goes_on(link: Part) -> bool:
    """Steps are numbered in their usual order."""
    return link.after is None or link.after < 0 or link.step < 0 or link.after < link.step


def _middle(points: list[tuple[float, float]]) -> tuple[float, float]:
    first = 3 * ((len(points) - 1) // 3 // 2)
    a, b, c, d = points[first : first + 4]
    return (a[0] + 3 * b[0] + 3 * c[0] + d[0]) / 8, (a[1] + 3 * b[1] + 3 * c[1] + d[1]) / 8
