"""Values as people type and read them: times, links, and names in their natural order."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from offscript_consumers.errors import OffscriptError, Unreadable
from offscript_consumers.formats.values import read_time

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_FIELD = re.compile(r"\{([^{}]+)\}")


def period(since: str | None, until: str | None) -> tuple[float | None, float | None]:
    start, end = _moment(since), _moment(until)
    if start is not None and end is not None and start >= end:
        raise OffscriptError("The period is empty: `since` must come before `until`.")
    return start, end


def written(seconds: float, form: str = "%Y-%m-%d %H:%M") -> str:
    """In UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def lasting(seconds: float) -> str:
    """In the largest unit of which it has at least two, rounded down."""
    for name in ("day", "hour", "minute"):
        if (count := int(seconds // _UNIT_SECONDS[name[0]])) >= 2:
            return f"{count:,} {name}s"
    return f"{max(0, int(seconds))} second{'' if int(seconds) == 1 else 's'}"


def _moment(text: str | None) -> float | None:
    if text is None:
        return None
    if age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", text.strip()):
        return max(0, time.time() - float(age[1]) * _UNIT_SECONDS[age[2]])
    try:
        moment = read_time(text)
    except Unreadable:
        moment = None
    # A small number is more likely a year or an age without its unit than a day in 1970.
    if moment is None or moment < 1e8:
        raise OffscriptError(
            f"Cannot read the time {text[:40]!r}: write 2026-03-02T09:00 (UTC), or an age such as 6h."
        )
    return moment


def trace_link(template: str | None, conversation: Mapping[str, Any]) -> str | None:
    """The link to the team's tracing tool. None if the conversation lacks a field that the template names."""
    labels = {name: conversation.get(name) for name in ("conversation_id", "workflow", "agent_version")}
    values = {**conversation.get("metadata", {}), **labels}
    if template is None or any(values.get(name) is None for name in _FIELD.findall(template)):
        return None
    return _FIELD.sub(lambda field: quote(str(values[field[1]]), safe="", errors="replace"), template)


def natural(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key.

    >>> sorted(["10.0", "v2", "1.0", "2.0"], key=natural)
    ['1.0', '2.0', '10.0', 'v2']
    """
    # Text and numbers alternate. Numbers compare by length first, as `int` refuses very long numbers.
    parts = re.split(r"0*([0-9]+)", name.casefold())
    return [(len(part) if place % 2 else 0, part) for place, part in enumerate(parts)], name


def iso_time(seconds: float) -> str:
    return written(seconds, "%Y-%m-%dT%H:%M:%SZ")
