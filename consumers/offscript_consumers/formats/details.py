"""A tool call's arguments, result and failure, from whatever a log has in their place."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from offscript_consumers import limits
from offscript_consumers.conversation import Turn
from offscript_consumers.formats.fields import Json, at, bounded, first, spoken, storable
from offscript_consumers.formats.fitting import compact, fitted, fitted_text
from offscript_consumers.pairing import Call, Placed, Result, paired

# What readers find, in the order of the log.
Item = Turn | Result
RESULT_FIELDS = ("result", "output")
_ARGUMENT_FIELDS = ("arguments", "args", "input", "parameters")
_ID_FIELDS = ("tool_call_id", "tool_use_id", "call_id")

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_IMAGE_BLOCKS = ("image", "image_url", "input_image")
_OTHER_BLOCKS = ("audio", "document", "file", "input_file", "resource", "resource_link", "search_result")
_NO_ERROR = ("", "false", "no", "0", "0.0", "none", "null", "nan", "n/a", "-")
_ONLY_A_FLAG = ("true", "yes", "1")
_FAILED = ("error", "failed", "failure")
# What tracers write when they are told to hide content.
_HIDDEN = ("redacted-by-litellm", "__REDACTED__")


def call_in(fields: Json, name: object, *, by_user: bool = False, is_row: bool = False) -> list[Turn]:
    """The call that these fields describe, or none if it has no name."""
    by_user = by_user or fields.get("requestor") == "user"
    call_id, is_bare = _id_in(fields)
    # A row's `id` is often its own, and some tracers give a Responses item's in place of its `call_id`.
    is_loose = is_bare and (is_row or str(call_id).startswith("fc_"))
    details: tuple[Any, str | None, bool] = (None, None, False)
    if not by_user:
        arguments = read_arguments(first(fields, *_ARGUMENT_FIELDS))
        details = (arguments, *read_outcome(fields, _value_in(fields, *RESULT_FIELDS)))
    return [Call(t.role, t.text, *details, call_id, is_loose, by_user) for t in spoken("tool_call", name)]


def result_in(fields: Json, *, is_row: bool = False) -> list[Result]:
    """The result that these fields describe, or none if it is of the user's own call."""
    if fields.get("requestor") == "user":
        return []
    value = _value_in(fields, *RESULT_FIELDS, "response", "content", "parts", "text", "message", "utterance")
    call_id, is_bare = _id_in(fields)
    name = _label(first(fields, "tool_name", "name", "tool"))
    return [Result(*read_outcome(fields, value), call_id, is_bare and is_row, name)]


def _value_in(fields: Json, *names: str) -> object:
    """Unlike `first`, it takes an empty text, since a tool may answer with one."""
    value = first(fields, *names)
    return "" if value is None and any(fields.get(name) == "" for name in names) else value


def _id_in(fields: Json) -> tuple[str | None, bool]:
    """And whether it stands under a bare `id`."""
    own = first(fields, *_ID_FIELDS)
    found = _label(fields.get("id") if own is None else own)
    return found, found is not None and own is None


def _label(value: object) -> str | None:
    return storable(str(value)[: limits.NAME_CHARACTERS]) or None if isinstance(value, str | int) else None


def gathered(items: Iterable[Item]) -> tuple[tuple[Turn, ...], tuple[Result, ...]]:
    """The turns with their results, and the results whose calls another record must have."""
    turns: list[Turn] = []
    results: list[Placed] = []
    for item in items:
        if isinstance(item, Turn):
            turns.append(item)
        elif len(results) < limits.CONVERSATION_TURNS:
            results.append((len(turns), item))
    if not results:
        return bounded(turns), ()
    turns, left = paired(bounded(turns), results, in_order=True)
    # Without an id, a result at the head of a trimmed history would go to some later call.
    return tuple(turns), tuple(r for place, r in left if r.call_id is not None or place == len(turns))


def read_arguments(value: object) -> Any:
    """A JSON value within the limits. Reading it again gives the same."""
    with suppress(ValueError, RecursionError):
        # Some loggers encode the string once more.
        while isinstance(value, str):
            value = json.loads(value, strict=False)
    if value is None or value in _HIDDEN or (isinstance(value, str) and not value.strip()):
        return None
    return fitted(value, limits.ARGUMENTS_CHARACTERS)


def read_result(value: object) -> str | None:
    if value is None or value in _HIDDEN:
        return None
    # An MCP result wraps its blocks.
    blocks = value.get("content") if isinstance(value, dict) else value
    if isinstance(blocks, list) and are_blocks(blocks):
        value = "\n".join(filter(None, map(_text_of, blocks)))
    try:
        text = value if isinstance(value, str) else compact(value)
    except (RecursionError, TypeError, ValueError):
        text = compact(fitted(value, limits.RESULT_CHARACTERS))
    return storable(fitted_text(text))


def are_blocks(items: list[Any]) -> bool:
    """A tool's own data may have a `type` too, such as a listing of files."""
    known = _TEXT_BLOCKS + _IMAGE_BLOCKS + _OTHER_BLOCKS
    if not items or not all(at(item, "type") in known for item in items):
        return False
    return any(_text_of(item) is not None for item in items) or all(i["type"] in _IMAGE_BLOCKS for i in items)


def _text_of(block: Json) -> str | None:
    text = block.get("text", block.get("content")) if block["type"] in _TEXT_BLOCKS else None
    return text if isinstance(text, str) else None


def read_outcome(fields: Json, value: object) -> tuple[str | None, bool]:
    """The result, and whether the fields around it say that the call failed. Its words never count."""
    error = first(fields, "error", "error_message")
    failed = (
        any(map(_is_set, (error, fields.get("is_error"), fields.get("isError"))))
        or str(fields.get("status")).lower() in _FAILED
    )
    if isinstance(value, dict):
        # MCP's flag, and the errors of Anthropic's server tools.
        failed |= value.get("isError") is True or str(value.get("type")).endswith("_tool_result_error")
    is_message = isinstance(error, dict) or (isinstance(error, str) and error.lower() not in _ONLY_A_FLAG)
    return read_result(error if value is None and is_message and _is_set(error) else value), failed


def _is_set(flag: object) -> bool:
    return str(flag).strip().lower() not in _NO_ERROR if isinstance(flag, str | float) else bool(flag)
