"""Times as people give them on a command line or in a URL."""

import re
import time
from datetime import UTC, datetime

from offscript_consumers.errors import OffscriptError, Unreadable
from offscript_consumers.formats.times import read_time

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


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
