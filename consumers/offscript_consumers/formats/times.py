"""Times as logs spell them, in seconds since the epoch."""

import math
from datetime import UTC, datetime

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.fields import quoted


def read_time(value: object) -> float | None:
    """ISO 8601, or an epoch in seconds down to nanoseconds. A time without a zone is UTC."""
    if value is None or value == "":
        return None
    try:
        return _from_epoch(float(str(value)))
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(str(value).strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise Unreadable(
            Reason.INVALID_FIELD, f"the time {quoted(value)} is neither ISO 8601 nor an epoch"
        ) from None


def _from_epoch(number: float) -> float:
    if not math.isfinite(number):
        raise ValueError(number)
    # 1e11 seconds is in the year 5138 and 1e11 milliseconds in 1973, so the unit is never in doubt.
    while abs(number) >= 1e11:
        number /= 1000
    return number
