"""Operations return dataclasses, and this gives their JSON."""

from dataclasses import fields, is_dataclass
from typing import Any

# As a field's metadata: its own keys stand among its owner's, and are absent if it is None.
INLINE = {"json": "inline"}
# As a field's metadata: it is for the page and the commands, and no part of the API.
HIDDEN = {"json": "hidden"}


def as_json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if hasattr(value, "as_json"):
        return value.as_json()
    if not is_dataclass(value):
        return value
    found: dict[str, Any] = {}
    for field in fields(value):
        if field.metadata == HIDDEN:
            found.pop(field.name, None)
        else:
            own = as_json(getattr(value, field.name))
            found |= (own or {}) if field.metadata == INLINE else {field.name: own}
    return found


def merged(*views: Any) -> dict[str, Any]:
    """The keys of all that are not None. A later one's win."""
    return {key: value for view in views for key, value in (as_json(view) or {}).items()}
