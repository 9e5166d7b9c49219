"""A tool call's arguments, result and failure, from whatever a log has in their place, and cut to size.

JSON stays JSON and keeps its small fields, since those hold the ids and the outcome. What is cut ends with a
hash of the whole, so that two values that begin alike still differ.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from offscript_consumers import limits
from offscript_consumers.conversation import Role, Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.fields import Json, at, first
from offscript_consumers.formats.values import json_value, parsed_result, storable
from offscript_consumers.limits import cached_by_size
from offscript_consumers.masking import cut
from offscript_consumers.pairing import Call, Placed, Result, paired

Item = Turn | Result
# Turns with their results, and the results whose calls are in another record.
Gathered = tuple[tuple[Turn, ...], tuple[Result, ...]]
RESULT_FIELDS = ("result", "output")

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_IMAGE_BLOCKS = ("image", "image_url", "input_image")
_OTHER_BLOCKS = ("audio", "document", "file", "input_file", "resource", "resource_link", "search_result")
_NO_ERROR = ("", "false", "no", "0", "0.0", "none", "null", "nan", "n/a", "-")
_MCP_FLAGS = ("isError", "is_error")
# What tracers write when they are told to hide content.
_HIDDEN = ("redacted-by-litellm", "__REDACTED__")

# The key under which an object that was cut has its hash.
REST = "…"
compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
_MARK_CHARACTERS = len(compact({REST: f"[sha:{'0' * 24}]"}))
_WHOLE_DECIMAL = re.compile(r"\.0(?=[,\]}])")


def call_in(fields: Json, name: object, *, by_user: bool = False, is_row: bool = False) -> list[Turn]:
    """The call that these fields describe, or no call if the name is blank."""
    call_id, is_bare = _id_in(fields)
    # A row's `id` often names the row, and some tracers give a Responses item's id for its `call_id`.
    is_loose = is_bare and (is_row or str(call_id).startswith("fc_"))
    details: tuple[Any, str | None, bool] = (None, None, False)
    if not (by_user := by_user or fields.get("requestor") == "user"):
        arguments = read_arguments(first(fields, "arguments", "args", "input", "parameters"))
        details = (arguments, *_outcome(fields, *RESULT_FIELDS))
    return [Call(t.role, t.text, *details, call_id, is_loose, by_user) for t in spoken("tool_call", name)]


def result_in(fields: Json, *, is_row: bool = False) -> list[Result]:
    """The result that these fields describe, or no result if the user made the call."""
    if fields.get("requestor") == "user":
        return []
    outcome = _outcome(fields, *RESULT_FIELDS, "response", "content", "parts", "text", "message", "utterance")
    call_id, is_bare = _id_in(fields)
    return [Result(*outcome, call_id, is_bare and is_row, _label(first(fields, "tool_name", "name", "tool")))]


def _id_in(fields: Json) -> tuple[str | None, bool]:
    """The call's id, and whether its key is a bare `id`."""
    explicit = first(fields, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId")
    found = _label(fields.get("id") if explicit is None else explicit)
    return found, found is not None and explicit is None


def _label(value: object) -> str | None:
    return storable(str(value)[: limits.NAME_CHARACTERS]) or None if isinstance(value, str | int) else None


def _outcome(fields: Json, *names: str) -> tuple[str | None, bool]:
    """The result under one of the names, and whether the log flags a failure. Wording never counts."""
    value, error = first(fields, *names), first(fields, "error", "error_message")
    if value is None and any(fields.get(name) == "" for name in names):
        # An empty text is an answer too.
        value = ""
    failed = any(map(_is_set, filter(None, (error, fields.get("is_error"), fields.get("isError")))))
    failed |= str(fields.get("status")).lower() in ("error", "failed", "failure")
    # Anthropic's server tools have a type for their errors.
    if isinstance(value, dict):
        failed |= _has_mcp_flag(value) or str(value.get("type")).endswith("_tool_result_error")
    is_message = isinstance(error, dict | str) and str(error).lower() not in ("true", "yes", "1")
    return read_result(error if value is None and is_message and _is_set(error) else value), failed


def _has_mcp_flag(result: object) -> bool:
    """In an MCP result, or in the JSON-RPC response around it."""
    places = (result, result.get("result")) if isinstance(result, dict) else ()
    return any(at(place, flag) is True for place in places for flag in _MCP_FLAGS)


def with_flagged_failure(turn: Turn) -> Turn:
    """For an MCP result that was logged as text. Histories repeat it, so it is parsed once assembled."""
    text = turn.result
    has_failed = text and any(flag in text for flag in _MCP_FLAGS) and _has_mcp_flag(parsed_result(text))
    return turn.changed(turn.arguments, turn.result, True) if has_failed else turn


def _is_set(flag: object) -> bool:
    return str(flag).strip().lower() not in _NO_ERROR if isinstance(flag, str | float) else bool(flag)


def gathered(items: Iterable[Item]) -> Gathered:
    """Pairs the calls and results of one record, which come in the order of the log."""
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
    """A JSON value within the limits. Reading it again changes nothing."""
    value = json_value(value)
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
    return storable(text if len(text) <= limits.RESULT_CHARACTERS else _shortened_result(text))


def are_blocks(items: list[Any]) -> bool:
    """Whether these are content blocks. A tool's data may have a `type` too, as a list of files does."""
    if not items or not all(at(i, "type") in _TEXT_BLOCKS + _IMAGE_BLOCKS + _OTHER_BLOCKS for i in items):
        return False
    return any(_text_of(item) is not None for item in items) or all(i["type"] in _IMAGE_BLOCKS for i in items)


def _text_of(block: Json) -> str | None:
    text = block.get("text", block.get("content")) if block["type"] in _TEXT_BLOCKS else None
    return text if isinstance(text, str) else None


def spoken(role: Role, text: object) -> list[Turn]:
    """The turn, or no turn if the text is blank."""
    if text is None:
        return []
    if type(text) is not str and (isinstance(text, bool) or not isinstance(text, str | int | float)):
        raise Unreadable(Reason.INVALID_FIELD, f"a turn's text must be text, not {type(text).__name__}")
    if len(said := storable(str(text))) > limits.TURN_CHARACTERS:
        raise Unreadable(Reason.TOO_LARGE, f"a turn is longer than {limits.TURN_CHARACTERS:,} characters")
    return [Turn(role, said)] if said.strip() else []


def bounded(turns: Iterable[Turn]) -> tuple[Turn, ...]:
    if len(collected := tuple(turns)) > (most := limits.CONVERSATION_TURNS):
        raise Unreadable(Reason.TOO_LARGE, f"a conversation has more than {most:,} turns")
    return collected


def fitted(value: object, characters: int) -> Any:
    with suppress(TypeError, ValueError, RecursionError, OverflowError):
        # Most values are plain JSON, far within the limits.
        written = msgspec.json.encode(value)
        is_flat = written.count(b"{") + written.count(b"[") < limits.ARGUMENTS_NESTING
        is_small = is_flat and 2 * len(written) < characters and rb"\u0000" not in written
        if is_small and (copy := msgspec.json.decode(written)) == value:
            return copy
    copy = _as_json(value, ())
    return copy if len(compact(copy)) <= characters else _shortened(copy, characters)


def _as_json(value: object, parents: tuple[int, ...]) -> Any:
    """A copy that PostgreSQL can store. `parents` are the ids of the objects and lists around the value."""
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if not isinstance(value, Mapping | list | tuple):
        return storable(str(value))
    if len(parents) == limits.ARGUMENTS_NESTING or id(value) in parents:
        return _mark(value)
    parents += (id(value),)
    if isinstance(value, Mapping):
        return {storable(str(key)): _as_json(item, parents) for key, item in value.items()}
    return [_as_json(item, parents) for item in value]


def _shortened(value: Any, room: int) -> Any:
    """Cuts long strings, and then drops a list's last items and an object's largest."""
    if isinstance(value, str) and len(value) > limits.ARGUMENT_CHARACTERS:
        return f"{cut(value, limits.ARGUMENT_CHARACTERS)} {_mark(value)}"
    if not isinstance(value, dict | list):
        return value
    keys: Iterable[Any] = range(len(value))
    if isinstance(value, dict):
        # Equal values must lose the same parts, whatever the order of their keys.
        keys = sorted(value, key=lambda key: (len(_written(value[key])), key))
    kept, room = {}, room - _MARK_CHARACTERS - len("{},")
    for key in keys:
        room -= len(f"{compact(key)}:," if isinstance(value, dict) else ",")
        if (room := room - len(compact(item := _shortened(value[key], room)))) < 0:
            break
        kept[key] = item
    rest = {} if len(kept) == len(value) else {REST: _mark(value)}
    if isinstance(value, list):
        return [*kept.values(), *rest.values()]
    return {key: kept[key] for key in value if key in kept} | rest


# Call logs repeat each result in every later request.
@cached_by_size
def _shortened_result(result: str) -> str:
    if isinstance(value := parsed_result(result), dict | list):
        return compact(fitted(value, limits.RESULT_CHARACTERS))
    return f"{cut(result, limits.RESULT_CHARACTERS - _MARK_CHARACTERS)} {_mark(result)}"


def _mark(value: object) -> str:
    """The hash of a value that was cut, in the form that `masking.CUT_MARK` matches."""
    return f"[sha:{hashlib.sha256(_WHOLE_DECIMAL.sub('', _written(value)).encode()).hexdigest()[:24]}]"


def _written(value: object) -> str:
    try:
        return json.dumps(value, sort_keys=True, default=str)
    except (RecursionError, TypeError, ValueError):
        # The value nests without end, or has keys of several types. Parsed JSON does neither.
        return ""
