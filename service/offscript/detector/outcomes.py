"""How a tool call went, by the log's flag and by its result. Every rule and every surface asks here."""

import re
from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Literal

from offscript_consumers.conversation import Turn
from offscript_consumers.formats.fields import spelling
from offscript_consumers.formats.reprs import parsed_result

# "no": the tool ran, and its answer is negative, as for a wrong password or an item out of stock.
Outcome = Literal["succeeded", "no", "failed"]

MOST_ENVELOPES = 4
# A longer text that speaks of a failure is a document, unless it opens with the failure.
LONGEST_MESSAGE = 400

_STATUSES = "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 400)
_OPENS_WITH_FAILURE = re.compile(
    r"\W{0,6}(?:(?:[\w.]{0,80}(?:error|exception)s?|traceback|fatal|err|fail|failed|failure)\b"
    # "Errors: 0" is no failure.
    r"(?!(?: \w+){0,2}\W{1,4}(?:0|none|null|false)\b)"
    rf"|(?:http\S*|status(?: code)?)\W{{1,3}}[45]\d\d\b|[45]\d\d\W{{1,3}}(?:{_STATUSES}|(?:\w+ )?error)"
    r"|an? (?:\w+ )?(?:error|exception)\b|(?:\d+ validation|mcp|tool|api|server) (?:\w+ )?errors?\b)",
    re.IGNORECASE,
)
_SAYS_FAILURE = re.compile(
    r"\W{0,6}(?:invalid|incorrect|wrong|unable to|cannot|can't|could not|couldn't|insufficient|no such|sorry"
    rf"|missing required|something went wrong|there was an? (?:error|problem)|(?:{_STATUSES})(?:\W*$|:)"
    # A few words of subject, and then the failure.
    r"|(?!(?:0|no|none|zero)\b)"
    r"(?:(?!(?:are|may|if|when|previously|last|not|never)\b)[^\s,.!?:]+(?:\.\w+)* ){0,7}"
    r"(?:failed|failure|error|denied|declined|rejected|refused|forbidden|unauthori[sz]ed|unsuccessful"
    r"|timed out|timeout|limit exceeded|locked out|(?:account|user) (?:is )?locked|invalid|incorrect"
    r"|does not exist"
    r"|not (?:been )?(?:found|allowed|permitted|approved|authori[sz]ed|authenticated|verified|logged in"
    r"|successful|(?:a )?valid(?: tool)?))"
    r"(?:$|\s*[^\w\s]|\s+(?:to|with|because|due|for|after|by|in|while|occurred)\b))",
    re.IGNORECASE,
)
_SAYS_NO = re.compile(r"\W*(?:false|no)\W*$|false[,:]", re.IGNORECASE)

# Keys, in snake case and without a leading `is_` or `has_`.
_SUCCESS = {"success", "successful", "succeeded", "ok"}
_ERRORS = {"error", "errors", "err", "exception", "traceback", "failed", "failure", "errmsg"}
_ERRORS |= {"error_message", "error_msg", "error_code", "errcode", "error_type"}
_ERRORS |= {"exit_code", "returncode", "return_code"}
_STATUS = {"status", "state", "outcome", "status_code", "http_status", "http_status_code", "http_code"}
_IDENTIFIED = {"verified", "valid", "authenticated", "logged_in", "signed_in", "confirmed", "passed"}
_PERMITTED = {"authorized", "authorised", "allowed", "approved", "eligible", "granted", "accepted"}
_ANSWERS = _IDENTIFIED | _PERMITTED | {"found", "exists", "match", "matched", "available"}
# Keys that only wrap the result, as in MCP, JSON-RPC and AWS Lambda.
_ENVELOPES = ("structured_content", "result", "response", "output", "body", "content", "data")
_MESSAGES = ("message", "detail", "text")

_NOTHING = {"", "0", "200", "none", "null", "false", "no", "ok", "success", "no_error"}
_FAILED = {"error", "errored", "fail", "failed", "failure", "timeout", "timed_out", "exception"}
_DENIED = {"denied", "declined", "rejected", "refused", "forbidden", "unauthorized", "unauthorised"}
_REFUSED = _DENIED | {"invalid", "not_found", "unverified", "not_verified", "locked"}
_LOOK_UP = re.compile(r"(?:get|list|search|find|fetch|read|look_?up|retrieve|show)(?:_|$)")


def outcome_of(call: Turn) -> Outcome:
    """A call succeeded unless the log or its result says otherwise."""
    if call.error:
        return "failed"
    return _of_result(call.result, bool(_LOOK_UP.match(spelling(call.text)))) if call.result else "succeeded"


# The guard asks about the same results again at every turn.
@lru_cache(4096)
def _of_result(result: str, is_look_up: bool) -> Outcome:
    return _of_value(result, is_look_up, 0)


def _of_value(value: Any, is_look_up: bool, depth: int) -> Outcome:
    if depth > MOST_ENVELOPES:
        return "succeeded"
    match parsed_result(value) if isinstance(value, str) else value:
        case False | [True, False]:
            return "no"
        # (False, "wrong password")
        case [False, reason, *_] if not isinstance(reason, bool):
            return "failed"
        case [{"type": "text", "text": text}]:
            return _of_value(text, is_look_up, depth + 1)
        case str(text):
            is_message = len(text) <= LONGEST_MESSAGE
            if _OPENS_WITH_FAILURE.match(text) or (is_message and _SAYS_FAILURE.match(text)):
                return "failed"
            return "no" if _SAYS_NO.match(text) else "succeeded"
        case dict(fields):
            return _of_object(fields, is_look_up, depth)
    return "succeeded"


def _of_object(given: Mapping[str, Any], is_look_up: bool, depth: int) -> Outcome:
    """Only top-level keys count: a nested `status` describes something else."""
    fields = {re.sub("^(?:is|has)_", "", spelling(key)): value for key, value in given.items()}
    success = [_is_set(fields[key]) for key in _SUCCESS & fields.keys() if fields[key] is not None]
    statuses = {spelling(str(fields[key])) for key in _STATUS & fields.keys()}
    if not all(success) or "error" in statuses or fields.get("type") == "error":
        return "failed"
    # A record that was looked up may be that of a failed payment or an unverified user.
    if is_look_up and any(key == "id" or key.endswith("_id") for key in fields):
        return "failed" if _is_set(fields.get("error")) and not statuses else "succeeded"
    if "message" in fields:
        statuses.add(str(fields.get("code")))
    has_error = any(_is_set(fields[key]) for key in _ERRORS & fields.keys())
    has_http_error = any(re.match(r"[45]\d\d(_|$)", status) for status in statuses)
    if not success and (has_error or has_http_error or statuses & _FAILED):
        return "failed"
    answers = (
        v for k, v in fields.items() if k in _ANSWERS or (len(fields) == 1 and k.split("_")[-1] in _ANSWERS)
    )
    if statuses & _REFUSED or any(str(answer).lower() == "false" for answer in answers):
        return "no"
    inner = next((key for key in _ENVELOPES if fields.get(key) is not None), None)
    if inner is None and len(fields) == 1:
        inner = next((key for key in _MESSAGES if key in fields), None)
    if inner is None or (is_look_up and isinstance(fields[inner], dict) and inner == "data"):
        return "succeeded"
    outcome = _of_value(fields[inner], is_look_up, depth + 1)
    return "succeeded" if outcome == "failed" and success else outcome


def _is_set(value: object) -> bool:
    return bool(value) and spelling(str(value)) not in _NOTHING
