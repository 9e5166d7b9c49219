"""The link from a conversation to the team's own tracing tool."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

_FIELD = re.compile(r"\{([^{}]+)\}")


def trace_link(template: str | None, conversation: Mapping[str, Any]) -> str | None:
    """The link to the team's tracing tool. None if the conversation lacks a field that the template names."""
    labels = {name: conversation.get(name) for name in ("conversation_id", "workflow", "agent_version")}
    values = {**conversation.get("metadata", {}), **labels}
    if template is None or any(values.get(name) is None for name in _FIELD.findall(template)):
        return None
    return _FIELD.sub(lambda field: quote(str(values[field[1]]), safe="", errors="replace"), template)
