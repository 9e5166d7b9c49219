"""Errors, named for what the caller should do about them."""

from enum import StrEnum
from typing import NamedTuple


class OffscriptError(Exception):
    """Something the user can put right. The message is one sentence that says how."""


class Unavailable(OffscriptError):
    """A broker or database is away: try again later."""


class NotFound(OffscriptError):
    """No reference, version or conversation has this name."""


class Reason(StrEnum):
    """Why a record was rejected. These are metric labels, so the set stays small."""

    MALFORMED = "malformed"
    UNKNOWN_FORMAT = "unknown_format"
    UNKNOWN_ROLE = "unknown_role"
    MISSING_FIELD = "missing_field"
    INVALID_FIELD = "invalid_field"
    BINARY = "binary"
    NO_CONTENT = "no_content"
    TOO_LARGE = "too_large"
    SCORING_FAILED = "scoring_failed"


class Subject(NamedTuple):
    """What is known about a record or an item that could not be read."""

    conversation_id: str | None = None
    # False if the id was only spotted in damaged bytes, which no mapping or resend could repair.
    holds_back: bool = False
    # The text and the timestamp identify the turn when it is sent again in a corrected record.
    text: str | None = None
    timestamp: float | None = None
    # The part of the record to show, where the rest may be of other conversations.
    quote: str | None = None


class Unreadable(OffscriptError):
    """One record, or one item of a batch, cannot be read: keep it as a reject and go on."""

    def __init__(self, reason: Reason, detail: str, subject: Subject | None = None) -> None:
        super().__init__(detail)
        self.reason, self.subject = reason, subject
