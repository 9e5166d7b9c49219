"""Times as logs and spreadsheets spell them, in seconds since the epoch."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from dateutil import parser

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.fields import quoted

DateOrder = Literal["dmy", "mdy"]

LONGEST_TIME = 80
_ZONE_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "BST": 1, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_NUMERIC_DATE = re.compile(r"(\d\d?)([./-])(\d\d?)\2\d{2,4}\b")
# As epochs these would lie in 1970 or 1976, or centuries ahead.
_COMPACT = re.compile(r"(20\d\d[01]\d[0-3]\d)(?:(\d{4}|\d{6})(?:(?<=\d{14})[.,]?(\d{3}|(?<=[.,])\d+))?)?")
_NO_SECONDS = re.compile(r"(?!.*\d:\d\d:\d\d)(?!.*T\d{6}).*[-/:A-Za-z]|\d\d?\.\d\d?\.\d")


def read_time(value: object, date_order: DateOrder | None = None) -> float | None:
    """An epoch from seconds to nanoseconds, or a date and time. Without a zone it is UTC."""
    if value is None or not (text := str(value).strip()):
        return None
    try:
        if len(text) > LONGEST_TIME:
            raise ValueError(text)
        if compact := _COMPACT.fullmatch(text):
            text = "{}T{}.{}".format(compact[1], (compact[2] or "").ljust(6, "0"), compact[3] or "0")
        elif (epoch := _as_epoch(text)) is not None:
            return epoch
        moment = _as_moment(text, date_order)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, ArithmeticError):
        problem = f"the time {quoted(value)} is not a date and time or an epoch"
        raise Unreadable(Reason.INVALID_FIELD, problem) from None


def is_coarse(value: object) -> bool:
    """Whether a time is written without seconds, as spreadsheets tend to save it."""
    is_short = len(text := str(value)) < 14 and _COMPACT.fullmatch(text) is not None
    return is_short or (isinstance(value, str) and _NO_SECONDS.match(value) is not None)


def _as_epoch(text: str) -> float | None:
    try:
        number = float(text.replace(",", ".", 1))
    except ValueError:
        return None
    if not math.isfinite(number):
        raise ValueError(text)
    # 1e11 seconds is in the year 5138 and 1e11 milliseconds in 1973, so the unit is never in doubt.
    while abs(number) >= 1e11:
        number /= 1000
    return number


def _as_moment(text: str, date_order: DateOrder | None) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    day_first = False
    if date := _NUMERIC_DATE.match(text):
        one, other = int(date[1]), int(date[3])
        # Only day-first locales write dots.
        day_first = date_order == "dmy" or (date_order is None and date[2] == ".")
        if date_order is None and date[2] != "." and one != other and max(one, other) <= 12:
            problem = f"{quoted(text)} can be day first or month first: set mapping.date_order to dmy or mdy"
            raise Unreadable(Reason.INVALID_FIELD, problem)
    # The parser fills in what is missing, so a placeholder year shows that there was no date.
    moment = parser.parse(text, default=datetime(1, 1, 1), dayfirst=day_first, tzinfos=_zone)  # noqa: DTZ001
    if moment.year == 1:
        raise ValueError(text)
    return moment


def _zone(name: str | None, offset: int | None) -> int:
    if offset is None and name is not None and name not in _ZONE_HOURS:
        raise ValueError(name)
    return offset if offset is not None else 3600 * _ZONE_HOURS[name or "UTC"]
