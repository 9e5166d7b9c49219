import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from offscript.detector import MINOR, NEW, Pattern, numbered, step_at
from offscript.display.graph import draw
from offscript.monitor.flow_graph import PathFeatures, flow_graph
from offscript.monitor.verdict import Change

STEPS = numbered(np.array([f"step {'word ' * n}" for n in range(30)]), np.arange(30) % 2 == 0)
paths = st.lists(st.lists(st.integers(MINOR, 29), max_size=15), min_size=1, max_size=12)


def touches(point, box):
    x, y = map(float, point.split(","))
    return box.x - 2 <= x <= box.x + box.width + 2 and box.y - 2 <= y <= box.y + box.height + 2


@settings(max_examples=100)
@given(paths, paths)
def test_any_flow_can_be_drawn_and_each_arrow_runs_from_its_step_to_the_next(reference, live):
    changes = [Change(Pattern("appeared", step_at(STEPS, NEW)), 0, 1)]
    drawing = draw(flow_graph(PathFeatures(reference), PathFeatures(live), changes), STEPS)
    boxes = {box.part.step: box for box in drawing.boxes}
    for arrow in drawing.arrows:
        points = re.sub("[MLQ]", "", arrow.path).split()
        assert touches(points[0], boxes[arrow.part.after])
        assert touches(points[-1], boxes[arrow.part.step])
        assert all(0 <= float(point.split(",")[0]) <= drawing.width for point in points)


def test_a_skipped_step_is_marked_with_the_way_around_it_and_a_quiet_window_has_no_marks():
    reference, live = PathFeatures([[0, 1, 2]] * 10), PathFeatures([[0, 2]] * 8 + [[0, 1, 2]] * 2)
    graph = flow_graph(reference, live, [Change(Pattern("missing", STEPS[1]), 0, 1)])
    assert {(p.after, p.step): p.mark for p in graph.steps + graph.transitions if p.mark} == {
        (None, 1): "vanished",
        (0, 1): "vanished",
        (1, 2): "vanished",
        (0, 2): "appeared",
    }
    quiet = flow_graph(reference, live, [])
    assert not any(part.mark for part in quiet.steps + quiet.transitions)
