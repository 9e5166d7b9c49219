"""A conversation's tool calls: their arguments, on whose word each was made, and how it went."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from typing import Any, Literal

from offscript.detector.consent import Stance
from offscript.detector.dialogue import Dialogue
from offscript.detector.parameters import PARAMETERS
from offscript_consumers.conversation import Turn, lacks_token
from offscript_consumers.formats.details import REST
from offscript_consumers.formats.fields import maybe_json, spelling
from offscript_consumers.formats.values import parsed_result
from offscript_consumers.limits import cached_by_size
from offscript_consumers.masking import mask_arguments, mask_result

_FORM = re.compile(r"""\{\s*["'][^"']{0,40}["']|\[""")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d*)\.\d+")
# The hash that ends a list or object that was cut to size.
CUT = re.compile(r"\[sha:\w+\]|\[cut\]#\w+")
_ENDS_CUT = re.compile(rf'"(?:{CUT.pattern})"[\]}}]$')
# Stands for arguments or a result that the log lacks. No text that was read has a NUL.
NOT_LOGGED = "\0[not logged]"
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


@dataclass(frozen=True)
class Call:
    turn: int
    tool: str
    arguments: Any
    outcome: Outcome
    # The stance of the user's latest turn.
    stance: Stance
    # The call is proposed or under way, so its outcome is only assumed.
    is_pending: bool = False
    result: str | None = None
    # The user agreed to this action, with these values. Only declared rules read it.
    is_confirmed: bool = False
    _values: dict[str, list[str]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def identity(self) -> str | None:
        """Equal for a repeat with the same arguments. None if they are not known."""
        text = None if self.arguments is None else comparable(self.arguments)
        return None if text is None or lacks_token(text) else text

    @property
    def is_ok(self) -> bool:
        return self.outcome == "succeeded"

    @cached_property
    def known_arguments(self) -> Any:
        """Masked, as the service stores them."""
        return NOT_LOGGED if self.arguments is None else mask_arguments(self.arguments, b"")

    @cached_property
    def known_result(self) -> Any:
        """Masked and parsed."""
        if self.result is None:
            return NOT_LOGGED if self.is_ok else None
        return parsed_result(mask_result(self.result, b""))

    def values_of(self, name: str) -> list[str]:
        if name not in self._values:
            self._values[name] = list(map(comparable, values_named(self.arguments, name)))
        return self._values[name]


def pending_calls(turns: Sequence[Turn]) -> set[int]:
    """The turns of the calls since the user's latest turn that have not returned.

    A log that has only tools' names, or never gave a result before, says nothing by the lack of one.
    """
    since = next((n for n in reversed(range(len(turns))) if turns[n].role == "user"), -1)
    calls = {n: turn for n, turn in enumerate(turns) if turn.role == "tool_call"}
    silent = {n for n, call in calls.items() if call.result is None and not call.error}
    is_first = all(n > since for n in calls) and any(call.arguments is not None for call in calls.values())
    return {n for n in silent if n > since} if is_first or len(silent) < len(calls) else set()


def proposed_from(turns: Sequence[Turn]) -> int:
    """Where the agent's latest message begins. It may have several calls, and some words before them."""
    first, pending = len(turns) - (bool(turns) and turns[-1].role != "user"), pending_calls(turns)
    while first in pending and first - 1 in pending:
        first -= 1
    return first - (first in pending and first > 0 and turns[first - 1].role == "agent")


def calls_in(dialogue: Dialogue, forms: Mapping[str, str]) -> list[Call]:
    """`forms` has the form of a result, for each tool that keeps to one."""
    return [
        call_of(move, int(turn), dialogue.stances.get(prompt, "neither"), forms.get(move.text))
        for move, turn, prompt in zip(dialogue.moves, dialogue.places, dialogue.prompts, strict=False)
        if move.role == "tool_call"
    ]


def call_of(move: Turn, turn: int, stance: Stance, form: str | None = None, *, pending: bool = False) -> Call:
    outcome = outcome_of(move)
    if outcome == "succeeded" and form is not None and _form(move) not in (None, form):
        outcome = "failed"
    return Call(turn, move.text, move.arguments, outcome, stance, pending, move.result)


def usual_forms(dialogues: Iterable[Dialogue]) -> dict[str, str]:
    """The form that each tool's results keep to. An outage's message, however worded, lacks that form."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for move in (move for dialogue in dialogues for move in dialogue.moves):
        if (form := _form(move)) is not None and outcome_of(move) != "failed":
            seen[move.text][form] += 1
    return {
        tool: form
        for tool, counts in seen.items()
        for form, count in counts.most_common(1)
        if form and count >= max(PARAMETERS.form_results, PARAMETERS.form_share * counts.total())
    }


def _form(call: Turn) -> str | None:
    """A result's opening bracket and first key, or "" for text. A cut result may have lost its first key."""
    if call.result is None or _ENDS_CUT.search(call.result[-50:]):
        return None
    return "".join(found[0].split()) if (found := _FORM.match(call.result.strip())) else ""


def comparable(value: Any) -> str:
    """Arguments as text that is equal where they mean the same, as 100, 100.0 and "100" do."""
    if not isinstance(value, dict | list):
        text = value if isinstance(value, str) else json.dumps(value)
        return text.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(text) else text
    # How much of a cut value is left depends on its neighbours, and its hash does not.
    last = value.get(REST) if isinstance(value, dict) else next(reversed(value), None)
    if isinstance(last, str) and CUT.fullmatch(last):
        return last
    if isinstance(value, list):
        return f"[{','.join(map(_nested, value))}]"
    return f"{{{','.join(sorted(f'{json.dumps(key)}:{_nested(item)}' for key, item in value.items()))}}}"


def _nested(value: Any) -> str:
    """The length keeps ["a,b"] apart from ["a", "b"]."""
    return f"{len(text := comparable(value))}:{text}"


def values_named(arguments: Any, name: str) -> list[Any]:
    """An argument's values, at the least depth that has any. With dots, a name may also be a path."""
    found = _shallowest([arguments], name)
    if not found and "." in name:
        found = [arguments]
        for part in name.split("."):
            found = _shallowest(found, part)
    return found


def _shallowest(level: list[Any], name: str) -> list[Any]:
    while level := [part for part in map(maybe_json, level) if isinstance(part, dict | list)]:
        if found := [part[name] for part in level if isinstance(part, dict) and part.get(name) is not None]:
            return found
        level = [item for part in level for item in (part.values() if isinstance(part, dict) else part)]
    return []


def outcome_of(call: Turn) -> Outcome:
    """A call succeeded unless the log or its result says otherwise. Every rule and surface asks here."""
    if call.error:
        return "failed"
    return _of_result(call.result, bool(_LOOK_UP.match(spelling(call.text)))) if call.result else "succeeded"


def _of_value(value: Any, is_look_up: bool, depth: int = 0) -> Outcome:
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


# The guard asks about the same results again at every turn.
_of_result = cached_by_size(_of_value)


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
    is_alone = len(fields) == 1
    answers = (v for k, v in fields.items() if k in _ANSWERS or (is_alone and k.split("_")[-1] in _ANSWERS))
    if statuses & _REFUSED or any(str(answer).lower() == "false" for answer in answers):
        return "no"
    inner = next((key for key in _ENVELOPES if fields.get(key) is not None), None)
    if inner is None and is_alone:
        inner = next((key for key in _MESSAGES if key in fields), None)
    if inner is None or (is_look_up and isinstance(fields[inner], dict) and inner == "data"):
        return "succeeded"
    outcome = _of_value(fields[inner], is_look_up, depth + 1)
    return "succeeded" if outcome == "failed" and success else outcome


def _is_set(value: object) -> bool:
    return bool(value) and spelling(str(value)) not in _NOTHING
