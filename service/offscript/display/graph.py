"""Lay a flow graph out with Graphviz. It is given sizes and never text."""

import math
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from offscript.detector import END, NEW, START, Steps
from offscript.drift.flow_graph import FlowGraph, Part

Point = tuple[float, float]

# In pixels, which are Graphviz's points.
BOX_WIDTH, LINE_HEIGHT, BOX_PADDING, MARGIN = 236, 16, 30, 6
TERMINAL_SIZE = (64, 24)
LINE_CELLS, MOST_LINES = 32, 3
MOST_ABREAST = 3
_ROOM_FOR_SHARES = '<<table border="0" fixedsize="true" width="88" height="14"><tr><td></td></tr></table>>'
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
    # Where a marked transition's shares go.
    label: Point | None


@dataclass(frozen=True, slots=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]
    rare_steps: int

    def name(self, step: int) -> str:
        return next(box.name for box in self.boxes if box.part.step == step)


def draw(graph: FlowGraph, steps: Steps) -> Drawing:
    names = {part.step: _NAMES.get(part.step) or steps.name(part.step) for part in graph.steps}
    sizes = {step: _size(step, name) for step, name in names.items()}
    with _GRAPHVIZ, closing(_laid_out(graph, sizes)) as dot:
        left, bottom, right, top = map(float, dot.graph_attr["bb"].split(","))

        def point(text: str) -> Point:
            x, y = map(float, text.split(","))
            return round(x - left + MARGIN, 1), round(top - y + MARGIN, 1)

        boxes, arrows = [], []
        for part in graph.steps:
            (x, y), (width, height) = point(dot.get_node(part.step).attr["pos"]), sizes[part.step]
            boxes.append(
                Box(
                    part,
                    names[part.step],
                    _kind(part.step, steps),
                    x - width / 2,
                    y - height / 2,
                    width,
                    height,
                )
            )
        for key, link in enumerate(graph.transitions):
            edge = dot.get_edge(*_downwards(link), key=str(key)).attr
            curves = [point(text) for text in edge["pos"].replace("\\\n", "").split()]
            start, *rest = curves if _downwards(link)[0] == link.after else curves[::-1]
            path = "M{},{} C".format(*start) + " ".join(f"{x},{y}" for x, y in rest)
            arrows.append(Arrow(link, path, point(edge["lp"]) if link.mark else None))
    return Drawing(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN, boxes, arrows, graph.rare_steps)


def _laid_out(graph: FlowGraph, sizes: Mapping[int, Point]) -> Any:
    # Loading Graphviz costs memory that a copy whose page nobody opens can save.
    from pygraphviz import AGraph

    dot = AGraph(directed=True, strict=False, nodesep=0.25, ranksep=0.33)
    for step, (width, height) in sizes.items():
        dot.add_node(step, shape="box", label="", fixedsize=True, width=width / 72, height=height / 72)
    # Unseen edges keep the drawing narrow: a page scrolls down more readily than sideways.
    ordered = [step for step in sizes if step >= 0]
    for earlier, later in zip(ordered, ordered[MOST_ABREAST:], strict=False):
        dot.add_edge(earlier, later, weight=0, style="invis")
    for key, link in enumerate(graph.transitions):
        # The weight makes the reference's main road run straight down.
        weight, label = round(1 + 20 * link.reference_share), {"label": _ROOM_FOR_SHARES} if link.mark else {}
        dot.add_edge(*_downwards(link), key=str(key), weight=weight, dir="none", **label)
    dot.layout("dot")
    return dot


def _kind(step: int, steps: Steps) -> str:
    return "terminal" if step in (START, END) else "tool" if step >= 0 and steps.is_tool[step] else "said"


def _size(step: int, name: str) -> Point:
    if step in (START, END):
        return TERMINAL_SIZE
    return BOX_WIDTH, BOX_PADDING + LINE_HEIGHT * _lines(name)


def _lines(name: str) -> int:
    return min(math.ceil(cell_len(name) / LINE_CELLS), MOST_LINES)


def _downwards(link: Part) -> tuple[int | None, int | None]:
    """A link's ends from top to bottom. One that goes back to an earlier step is reversed for the layout."""
    goes_back = link.after is not None and 0 <= link.step < link.after
    return (link.step, link.after) if goes_back else (link.after, link.step)
