"""Plotly figures, as plain data. Plotly reads markup in its labels, so they hold none of the users' text."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from offscript.display.rendering import STATUS_WORDS
from offscript.display.time_axis import TimeAxis
from offscript.periods import written

Figure = dict[str, Any]
Window = Mapping[str, Any]

BLUE, RED, AMBER, GREY, VIOLET = "#2f6fde", "#d9382f", "#c98a0b", "#8a93a3", "#8a4fd3"
SERIES_COLOURS = (BLUE, AMBER, "#149373", VIOLET, RED)
_STATUS_COLOURS = {
    "ok": BLUE,
    "drift": RED,
    "reworded": VIOLET,
    "traffic_change": AMBER,
    "too_little_data": GREY,
}
_GRID = "rgba(138,147,163,0.18)"
# The share of the axis that a version's label needs on a phone.
LABEL_SHARE = 0.12


class _Test(NamedTuple):
    axis: str
    label: str
    value: str
    limit: str


_TESTS = (
    _Test("y", "FlowKL", "flowkl", "threshold"),
    _Test("y2", "Step shift", "step_shift", "step_shift_threshold"),
)


def timeline(
    windows: Sequence[Window], selected: int | None = None, candidates: Sequence[Window] = ()
) -> Figure:
    """Oldest first."""
    axis = TimeAxis([_time(window) for window in windows])
    first = windows[0].get("logged_from", windows[0]["started_at"])
    candidates = [window for window in candidates if _time(window) >= first]
    data = []
    for test in _TESTS:
        data += _series(windows, axis.written(axis.places), test)
        if candidates:
            data += _candidate(candidates, axis.written(axis.place_of(_time(c)) for c in candidates), test)
    layout = _layout(
        290,
        xaxis={**axis.layout(), "anchor": "y2", "showgrid": False, "tickangle": 0},
        yaxis={"domain": [0.56, 1], "title": {"text": "FlowKL"}, "nticks": 4},
        yaxis2={"domain": [0, 0.42], "title": {"text": "Step shift"}, "nticks": 4},
    )
    changes = _reference_changes(windows, axis)
    marks = {"shapes": _shapes(windows, axis, changes, selected), "annotations": _labels(axis, changes)}
    return {"data": data, "layout": layout | marks}


def lines(series: Mapping[str, Mapping[float, float]], across: str, up: str) -> Figure:
    """Shares against shares."""
    data = [
        {
            "name": name,
            "x": list(points),
            "y": list(points.values()),
            "mode": "lines+markers",
            "cliponaxis": False,
        }
        for name, points in series.items()
    ]
    xaxis = {"title": {"text": across}, "tickformat": ".0%"}
    yaxis = {"title": {"text": up}, "tickformat": ".0%", "range": [0, 1.02]}
    return {"data": data, "layout": _layout(320, xaxis=xaxis, yaxis=yaxis)}


def boxes(series: Mapping[str, Sequence[float]], up: str) -> Figure:
    data = [
        {"type": "box", "name": name, "y": list(values), "showlegend": False}
        for name, values in series.items()
    ]
    layout = _layout(320, xaxis={}, yaxis={"title": {"text": up}})
    return {"data": data, "layout": layout | {"colorway": [GREY, *SERIES_COLOURS]}}


def _time(window: Window) -> float:
    """A backtest has only the log's times, and 0 where the log has none."""
    return float(window.get("logged_until", window["ended_at"]))


def _series(windows: Sequence[Window], places: Sequence[float | str], test: _Test) -> list[dict[str, Any]]:
    judged = [None if w["status"] == "too_little_data" else w for w in windows]
    shared = {
        "x": places,
        "yaxis": test.axis,
        "customdata": [w["id"] for w in windows],
        "showlegend": test.axis == "y",
    }
    threshold = {
        "name": "Threshold",
        "y": [w and w[test.limit] for w in judged],
        "mode": "lines",
        "line": {"color": GREY, "dash": "dash", "width": 1.5, "shape": "hvh"},
        "hoverinfo": "skip",
    }
    points = {
        "name": "Window",
        "y": [w[test.value] if w else 0 for w in judged],
        "mode": "lines+markers",
        "line": {"color": BLUE, "width": 1.5},
        "marker": {"size": 9 if len(windows) < 80 else 5, "color": [_colour(w, test) for w in windows]},
        "text": [_described(w, test) for w in windows],
        "hoverinfo": "text",
        "cliponaxis": False,
    }
    return [shared | threshold, shared | points]


def _candidate(windows: Sequence[Window], places: Sequence[float | str], test: _Test) -> list[dict[str, Any]]:
    """Coloured as the active reference's windows are, and against its own threshold."""
    threshold, points = _series(windows, places, test)
    threshold["line"] |= {"color": VIOLET, "dash": "dot"}
    points["marker"] |= {"symbol": "diamond-open", "size": points["marker"]["size"] + 3, "line": {"width": 2}}
    texts = [f"Candidate: {text}" for text in points["text"]]
    return [
        threshold | {"showlegend": False},
        points | {"name": "Candidate", "mode": "markers", "text": texts},
    ]


def _colour(window: Window, test: _Test) -> str:
    """Red only for the test that found the drift."""
    is_other_test = window["drifted"] and test.value not in window["reasons"]
    return BLUE if is_other_test else _STATUS_COLOURS[window["status"]]


def _described(window: Window, test: _Test) -> str:
    return (
        f"{STATUS_WORDS[window['status']]}, {window['conversations']} conversations<br>"
        f"{test.label} {window[test.value]:.2f}, threshold {window[test.limit]:.2f}"
        + (f"<br>{written(_time(window))} UTC" if _time(window) else "")
    )


def _reference_changes(windows: Sequence[Window], axis: TimeAxis) -> list[tuple[float, int]]:
    """Where each is, and the version that took over."""
    return [
        (axis.edges[index], window["reference_version"])
        for index, (before, window) in enumerate(pairwise(windows), 1)
        if window.get("reference_version") != before.get("reference_version")
    ]


def _shapes(
    windows: Sequence[Window], axis: TimeAxis, changes: Sequence[tuple[float, int]], selected: int | None
) -> list[dict[str, Any]]:
    def shape(first: float, last: float, **looks: Any) -> dict[str, Any]:
        start, end = axis.written([first, last])
        return {"x0": start, "x1": end, "y0": 0, "y1": 1, "yref": "paper", "layer": "below", **looks}

    runs = groupby(range(len(windows)), key=lambda index: windows[index]["alerting"])
    alerts = [list(run) for is_alerting, run in runs if is_alerting]
    # The legend names them, since words beside short ones would overprint.
    shaded = {"name": "Alert", "fillcolor": "rgba(217,56,47,0.12)", "line": {"width": 0}}
    dotted = {"name": "Other reference", "type": "line", "line": {"color": GREY, "dash": "dot", "width": 1.5}}
    band = {"type": "line", "line": {"color": "rgba(47,111,222,0.25)", "width": 14}}
    return [
        *(
            shape(axis.edges[run[0]], axis.edges[run[-1] + 1], showlegend=not rank, **shaded)
            for rank, run in enumerate(alerts)
        ),
        *(shape(place, place, showlegend=not rank, **dotted) for rank, (place, _) in enumerate(changes)),
        *(shape(at, at, **band) for at, w in zip(axis.places, windows, strict=True) if w["id"] == selected),
    ]


def _labels(axis: TimeAxis, changes: Sequence[tuple[float, int]]) -> list[dict[str, Any]]:
    """Between the two plots. Of changes that come close together, the last is named."""
    room, named = LABEL_SHARE * (axis.edges[-1] - axis.edges[0]), list[tuple[float, int]]()
    for place, version in reversed(changes):
        if not named or named[-1][0] - place >= room:
            named.append((place, version))
    looks = {"y": 0.49, "yref": "paper", "xanchor": "left", "showarrow": False, "font": {"size": 11}}
    return [{"x": axis.written([place])[0], "text": f"v{version}", **looks} for place, version in named]


def _layout(height: int, **axes: dict[str, Any]) -> dict[str, Any]:
    plain = {
        "gridcolor": _GRID,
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
        "hovermode": "closest",
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
        **{name: plain | axis for name, axis in axes.items()},
    }
