"""The link from a conversation to the team's own tracing tool."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

_FIELD = re.compile(r"\{([^{}]+)\}")


def checked_template(template: str) -> str:
    # A field in the host would let a log choose the site.
    if not re.fullmatch(r"https?://[^\s/?#{}]+[/?#]\S*", template) or not _FIELD.search(template):
        raise ValueError("it must be written like https://HOST/traces/{trace_id}")
    return template


def trace_link(template: str | None, conversation: Mapping[str, Any]) -> str | None:
    """None if the conversation lacks a field that the template names."""
    labels = {name: conversation.get(name) for name in ("conversation_id", "workflow", "agent_version")}
    values = {**conversation.get("metadata", {}), **labels}
    if template is None or any(values.get(name) is None for name in _FIELD.findall(template)):
        return None
    return _FIELD.sub(lambda field: quote(str(values[field[1]]), safe="", errors="replace"), template)
