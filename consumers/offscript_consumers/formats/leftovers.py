"""What records hold that looks like speech, a call or a result, and is in none of their conversations."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from offscript_consumers.conversation import Conversation
from offscript_consumers.formats.fields import maybe_json, spelling
from offscript_consumers.formats.mapping import LogMapping, look_up

# Bounds the depth of the walk.
LONGEST_PATH = 500
_CONTENT = re.compile(
    r"tool|function|action|arg|param|result|output|error|fail|text|content|body|reply|answer|utter|said"
)
# The last word of a field that describes a turn or a conversation, and is no part of it.
_LABEL = re.compile(
    r"(^|_)(u?u?id|no|type|kind|role|index|at|time|timestamp|date|ms|tokens|model|version|lang|language|locale"
    r"|channel|confidence|intent|sentiment|event|queue|reason|(user|customer|agent)_?name|user_agent|instructions)$"
)
_TOOL = re.compile(r"(tool|function|action)s?(_?(call|use|result|output|request|response)\w*)?")
# A tool's name, a call, or JSON.
_CODE = re.compile(r"[a-z]+(_[a-z]+|[A-Z][a-z]+)+$|[\w.]+\(|\{\s*[\"']|\[\s*\{")
# Three words, or a script that has no spaces.
_PROSE = re.compile(r"(\b[^\W\d]+\W*\s){2}\W*\w|[\u0e00-\u0e7f\u3040-\u9fff]{4}")


def left_over(objects: Sequence[Any], read: Sequence[Conversation], mapping: LogMapping) -> list[str]:
    """The paths of such values. In doubt a value is listed, because a lost turn looks like a skipped step."""
    turns = [turn for conversation in read for turn in conversation.turns]
    roles = {turn.role for turn in turns}
    kept = [[c.conversation_id, c.workflow, c.agent, *c.metadata.values()] for c in read]
    kept += [[turn.text, turn.arguments, turn.result, turn.error] for turn in turns]
    known = {value for _, value in _values(kept, "", mapping)}
    values = [pair for item in objects for pair in _values(item, "", mapping)]
    counts, inside = Counter(path for path, _ in values), f"{mapping.turns}[]." if mapping.turns else ""
    role, text = (
        inside + path for path in (mapping.role or "role", mapping.text or mapping.agent_text or "text")
    )

    def is_lost(path: str, value: object) -> bool:
        within, said = path.removeprefix(inside), value if isinstance(value, str) else ""
        if "tool_call" not in roles and _TOOL.fullmatch(spelling(said)):
            return True
        if value in known or path in (role, mapping.timestamp) or _LABEL.search(spelling(within)):
            return False
        # Logs keep calls in a list of objects, or in fields that only some turns have.
        is_occasional = path.startswith(inside) and counts[path] < max(counts[text], counts[role])
        if (is_occasional or "[]." in within) and (said or "tool_call" in roles):
            return True
        return bool(
            path == text or _CONTENT.search(spelling(within)) or _CODE.match(said) or _PROSE.search(said)
        )

    left = [path for path, value in values if is_lost(path, value)]
    if any(turn.role != "tool_call" and _CODE.match(turn.text) for turn in turns):
        left.append("calls or results that would be read as speech")
    left += [f"the {side}'s turns" for side in ("user", "agent") if side not in roles]
    return list(dict.fromkeys(left))


def _values(value: Any, path: str, mapping: LogMapping) -> Iterator[tuple[str, object]]:
    value = maybe_json(value)
    if look_up(value, mapping.role or "role") in ("system", "developer") or len(path) > LONGEST_PATH:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(item, f"{path}.{key}" if path else key, mapping)
    elif isinstance(value, list):
        is_pair = path == f"{mapping.turns}[]"
        for place, item in enumerate(value):
            yield from _values(item, f"{path}.[{place}]" if is_pair else f"{path}[]", mapping)
    elif value is False and path.endswith(("ok", "success")):
        # A failure, which a turn keeps as a true `error`.
        yield path, True
    elif value not in (None, "", False):
        yield path, value.strip() if isinstance(value, str) else value
