"""Plotly figures, as plain data. Plotly reads markup in its labels, so they hold none of the users' text."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from statistics import fmean, median
from typing import Any

from offscript.display.rendering import STATUS_WORDS
from offscript.notation import written

Figure = dict[str, Any]
Window = Mapping[str, Any]
Windows = Sequence[Window]

BLUE, RED, AMBER, GREY, VIOLET = "#2f6fde", "#d9382f", "#c98a0b", "#8a93a3", "#8a4fd3"
SERIES_COLOURS = (BLUE, AMBER, "#149373", VIOLET, RED)
# The share of the axis that a version's label needs on a phone, and the ticks that fit there.
LABEL_SHARE, MOST_TICKS = 0.12, 4
# For an axis to scale, the median gap between windows must be this long, and this share of the mean gap.
LEAST_GAP_SECONDS, LEAST_GAP_SHARE = 1, 0.05
_STATUS_COLOURS = {"drift": RED, "reworded": VIOLET, "traffic_change": AMBER, "too_little_data": GREY}
# The timeline's two plots: the axis, the title, and a window's keys for the value and its threshold.
_PLOTS = (("y", "FlowKL", "flowkl", "threshold"), ("y2", "Step shift", "step_shift", "step_shift_threshold"))
_DOTTED = {"color": GREY, "dash": "dot", "width": 1.5}
_SHAPES: dict[str, Figure] = {
    "alert": {"name": "Alert", "fillcolor": "rgba(217,56,47,0.12)", "line": {"width": 0}},
    "change": {"name": "Other reference", "type": "line", "line": _DOTTED},
    "selected": {"type": "line", "line": {"color": "rgba(47,111,222,0.25)", "width": 14}},
}


class _TimeAxis:
    """To scale, unless that would heap windows up: a backlog without times closes many in one moment."""

    def __init__(self, times: Sequence[float]) -> None:
        self._times, gaps = times, [later - earlier for earlier, later in pairwise(times)]
        in_order = bool(gaps) and all(times) and min(gaps) >= 0
        self._is_to_scale = in_order and median(gaps) >= max(LEAST_GAP_SECONDS, LEAST_GAP_SHARE * fmean(gaps))
        self.places: Sequence[float] = times if self._is_to_scale else range(len(times))
        margin = median(gaps) / 2 if self._is_to_scale else 0.5
        between = ((left + right) / 2 for left, right in pairwise(self.places))
        # Window i lies between edges i and i + 1.
        self.edges = [self.places[0] - margin, *between, self.places[-1] + margin]

    def place_of(self, time: float) -> float:
        if self._is_to_scale:
            return min(max(time, self.edges[0]), self.edges[-1])
        return min(range(len(self._times)), key=lambda index: abs(self._times[index] - time))

    def x(self, place: float) -> float | str:
        """Plotly would move a number into the browser's time zone, and leaves a written time alone."""
        return written(place, "%Y-%m-%d %H:%M:%S.%f") if self._is_to_scale else place

    def layout(self) -> Figure:
        extent = {"range": [self.x(self.edges[0]), self.x(self.edges[-1])]}
        if self._is_to_scale:
            return extent | {"type": "date"}
        ticks = list(enumerate(self._times))[:: -(-len(self._times) // MOST_TICKS)]
        labels = [written(time, "%H:%M:%S<br>%b %d") if time else str(index + 1) for index, time in ticks]
        return extent | {"tickvals": [index for index, _ in ticks], "ticktext": labels}


def timeline(windows: Windows, selected: int | None = None, candidates: Windows = ()) -> Figure:
    """Windows come oldest first. `candidates` are a candidate reference's windows."""
    axis, data = _TimeAxis([_time(window) for window in windows]), []
    first = windows[0].get("logged_from", windows[0]["started_at"])
    candidates = [window for window in candidates if _time(window) >= first]
    for plot in _PLOTS:
        data += _series(windows, [axis.x(place) for place in axis.places], *plot)
        if candidates:
            places = [axis.x(axis.place_of(_time(window))) for window in candidates]
            data += _as_candidate(*_series(candidates, places, *plot))
    xaxis = {**axis.layout(), "anchor": "y2", "showgrid": False, "tickangle": 0}
    upper = {"domain": [0.56, 1], "title": {"text": "FlowKL"}, "nticks": 4}
    lower = {"domain": [0, 0.42], "title": {"text": "Step shift"}, "nticks": 4}
    layout = _layout(290, xaxis=xaxis, yaxis=upper, yaxis2=lower)
    return {"data": data, "layout": layout | _marks(windows, axis, selected)}


def lines(x: Sequence[float], series: Mapping[str, Sequence[float]], across: str, up: str) -> Figure:
    """Shares against shares."""
    looks = {"mode": "lines+markers", "cliponaxis": False}
    data = [{"name": name, "x": x, "y": y, **looks} for name, y in series.items()]
    xaxis = {"title": {"text": across}, "tickformat": ".0%"}
    yaxis = {"title": {"text": up}, "tickformat": ".0%", "range": [0, 1.02]}
    return {"data": data, "layout": _layout(320, xaxis=xaxis, yaxis=yaxis)}


def boxes(series: Mapping[str, Sequence[float]], up: str) -> Figure:
    data = [{"type": "box", "name": name, "y": y, "showlegend": False} for name, y in series.items()]
    layout = _layout(320, xaxis={}, yaxis={"title": {"text": up}})
    return {"data": data, "layout": layout | {"colorway": [GREY, *SERIES_COLOURS]}}


def _time(window: Window) -> float:
    """A backtest has only the log's times, and 0 where the log has none."""
    return float(window.get("logged_until", window["ended_at"]))


def _series(windows: Windows, x: list[Any], axis: str, title: str, value: str, limit: str) -> list[Figure]:
    judged = [None if w["status"] == "too_little_data" else w for w in windows]
    # Only the test that found the drift is red.
    statuses = ["ok" if w["drifted"] and value not in w["reasons"] else w["status"] for w in windows]
    colours = [_STATUS_COLOURS.get(status, BLUE) for status in statuses]
    texts = [
        f"{STATUS_WORDS[w['status']]}, {w['conversations']} conversations<br>"
        f"{title} {w[value]:.2f}, threshold {w[limit]:.2f}"
        + (f"<br>{written(_time(w))} UTC" if _time(w) else "")
        for w in windows
    ]
    shared = {"x": x, "yaxis": axis, "customdata": [w["id"] for w in windows], "showlegend": axis == "y"}
    limits, dashes = [w and w[limit] for w in judged], _DOTTED | {"dash": "dash", "shape": "hvh"}
    threshold = {"name": "Threshold", "y": limits, "mode": "lines", "line": dashes, "hoverinfo": "skip"}
    points = {
        "name": "Window",
        "y": [w[value] if w else 0 for w in judged],
        "mode": "lines+markers",
        "line": {"color": BLUE, "width": 1.5},
        "marker": {"size": 9 if len(x) < 80 else 5, "color": colours},
        "text": texts,
        "hoverinfo": "text",
        "cliponaxis": False,
    }
    return [shared | threshold, shared | points]


def _as_candidate(threshold: Figure, points: Figure) -> list[Figure]:
    threshold["line"] |= {"color": VIOLET, "dash": "dot"}
    points["marker"] |= {"symbol": "diamond-open", "size": points["marker"]["size"] + 3, "line": {"width": 2}}
    points |= {"name": "Candidate", "mode": "markers", "text": [f"Candidate: {t}" for t in points["text"]]}
    return [threshold | {"showlegend": False}, points]


def _marks(windows: Windows, axis: _TimeAxis, selected: int | None) -> Figure:
    """Shapes for alerts, changes of reference and the selected window, and labels for the changes."""
    runs = groupby(range(len(windows)), key=lambda index: windows[index]["alerting"])
    alerts = [list(run) for is_alerting, run in runs if is_alerting]
    versions = enumerate(pairwise(window.get("reference_version") for window in windows), 1)
    changes = [(axis.edges[index], version) for index, (before, version) in versions if version != before]
    spans = {
        "alert": [(axis.edges[run[0]], axis.edges[run[-1] + 1]) for run in alerts],
        "change": [(place, place) for place, _ in changes],
        "selected": [(at, at) for at, w in zip(axis.places, windows, strict=True) if w["id"] == selected],
    }
    shapes, labels = [], []
    for kind, looks in _SHAPES.items():
        for rank, (start, end) in enumerate(spans[kind]):
            extent = {"x0": axis.x(start), "x1": axis.x(end), "y0": 0, "y1": 1, "yref": "paper"}
            # The legend names the shapes, since words beside short shapes would overprint.
            shapes.append({**extent, **looks, "layer": "below", "showlegend": "name" in looks and not rank})
    # Labels lie between the two plots. Of changes that come close together, only the last gets a label.
    looks = {"y": 0.49, "yref": "paper", "xanchor": "left", "showarrow": False, "font": {"size": 11}}
    free_until = axis.edges[-1]
    for place, version in reversed(changes):
        if place <= free_until:
            labels.append({"x": axis.x(place), "text": f"v{version}", **looks})
            free_until = place - LABEL_SHARE * (axis.edges[-1] - axis.edges[0])
    return {"shapes": shapes, "annotations": labels}


def _layout(height: int, **axes: Figure) -> Figure:
    plain = {
        "gridcolor": "rgba(138,147,163,0.18)",
        "zeroline": False,
        "fixedrange": True,
        "rangemode": "tozero",
        "automargin": True,
        "ticklabelstandoff": 5,
    }
    return {
        "height": height,
        "margin": {"l": 52, "r": 12, "t": 26, "b": 28},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "colorway": SERIES_COLOURS,
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
        **{name: plain | axis for name, axis in axes.items()},
    }
