"""Plotly figures, as plain data. Plotly reads markup in its labels, so they hold none of the users' text."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from offscript.display.rendering import STATUS_WORDS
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
MOST_TICKS = 7


def timeline(
    windows: Sequence[Window], selected: int | None = None, candidates: Sequence[Window] = ()
) -> Figure:
    """Oldest first, and evenly spaced: a backlog closes many windows in one moment."""
    places = list(range(len(windows)))
    data = []
    for axis, label, value, limit in (
        ("y", "FlowKL", "flowkl", "threshold"),
        ("y2", "Step shift", "step_shift", "step_shift_threshold"),
    ):
        judged = [None if w["status"] == "too_little_data" else w for w in windows]
        shared = {
            "x": places,
            "yaxis": axis,
            "customdata": [w["id"] for w in windows],
            "showlegend": axis == "y",
        }
        line = {"color": GREY, "dash": "dash", "width": 1.5, "shape": "hvh"}
        limits = [w and w[limit] for w in judged]
        data.append(
            {**shared, "name": "Threshold", "y": limits, "mode": "lines", "line": line, "hoverinfo": "skip"}
        )
        data.append(
            {
                **shared,
                "name": "Window",
                "y": [w[value] if w else 0 for w in judged],
                "mode": "lines+markers",
                "line": {"color": BLUE, "width": 1.5},
                "marker": {
                    "size": 9 if len(windows) < 80 else 5,
                    "color": [_colour(w, value) for w in windows],
                },
                "text": [_described(w, label, value, limit) for w in windows],
                "hoverinfo": "text",
                "cliponaxis": False,
            }
        )
    if candidates:
        data.append(_candidate(windows, candidates))
    ticks = places[:: max(1, -(-len(places) // MOST_TICKS))]
    form = "%H:%M:%S" if windows[-1]["ended_at"] - windows[0]["ended_at"] < 3600 else "%d %b %H:%M"
    labels = [written(windows[i]["ended_at"], form) if windows[i]["ended_at"] else str(i + 1) for i in ticks]
    layout = _layout(
        260,
        xaxis={
            "tickvals": ticks,
            "ticktext": labels,
            "anchor": "y2",
            "range": [-0.5, len(places) - 0.5],
            "showgrid": False,
        },
        yaxis={"domain": [0.54, 1], "title": {"text": "FlowKL"}},
        yaxis2={"domain": [0, 0.4], "title": {"text": "Step shift"}},
    )
    return {"data": data, "layout": layout | {"shapes": _shapes(windows, selected)}}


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


def _colour(window: Window, test: str) -> str:
    """Red only for the test that found the drift."""
    return BLUE if window["drifted"] and test not in window["reasons"] else _STATUS_COLOURS[window["status"]]


def _described(window: Window, label: str, value: str, limit: str) -> str:
    return (
        f"{STATUS_WORDS[window['status']]}, {window['conversations']} conversations<br>"
        f"{label} {window[value]:.2f}, threshold {window[limit]:.2f}"
        + (f"<br>{written(window['ended_at'])} UTC" if window["ended_at"] else "")
    )


def _candidate(windows: Sequence[Window], candidates: Sequence[Window]) -> dict[str, Any]:
    """A candidate's windows are plotted at the active reference's windows that ended nearest in time."""
    shown = [c for c in candidates if c["ended_at"] >= windows[0]["started_at"]]
    places = [
        min(range(len(windows)), key=lambda i: abs(windows[i]["ended_at"] - c["ended_at"])) for c in shown
    ]
    return {
        "name": "Candidate reference",
        "x": places,
        "y": [c["flowkl"] for c in shown],
        "customdata": [c["id"] for c in shown],
        "text": [f"Candidate: {_described(c, 'FlowKL', 'flowkl', 'threshold')}" for c in shown],
        "hoverinfo": "text",
        "mode": "markers",
        "marker": {"color": VIOLET, "symbol": "diamond-open", "size": 9},
    }


def _shapes(windows: Sequence[Window], selected: int | None) -> list[dict[str, Any]]:
    def shape(first: float, last: float, label: str, **looks: Any) -> dict[str, Any]:
        words = {
            "text": label,
            "textposition": "top left" if first < last else "end",
            "textangle": 0,
            "xanchor": "left",
            "yanchor": "top",
            "font": {"size": 11},
        }
        return {
            "x0": first,
            "x1": last,
            "y0": 0,
            "y1": 1,
            "yref": "paper",
            "layer": "below",
            "label": words,
            **looks,
        }

    shapes = []
    for is_alerting, run in groupby(range(len(windows)), key=lambda i: windows[i]["alerting"]):
        if is_alerting and (own := list(run)):
            shapes.append(
                shape(
                    own[0] - 0.5, own[-1] + 0.5, "Alert", fillcolor="rgba(217,56,47,0.1)", line={"width": 0}
                )
            )
    for place, (before, window) in enumerate(pairwise(windows)):
        if (version := window.get("reference_version")) != before.get("reference_version"):
            dotted = {"color": VIOLET, "dash": "dot", "width": 1.5}
            shapes.append(shape(place + 0.5, place + 0.5, f"Reference v{version}", type="line", line=dotted))
    for place in (i for i, window in enumerate(windows) if window["id"] == selected):
        shapes.append(
            shape(place, place, "", type="line", line={"color": "rgba(47,111,222,0.25)", "width": 14})
        )
    return shapes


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
