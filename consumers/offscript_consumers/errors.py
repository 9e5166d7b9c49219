"""Errors, named for what the caller should do about them."""

from enum import StrEnum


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


class Unreadable(OffscriptError):
    """One record cannot be read: keep it as a reject and go on."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
