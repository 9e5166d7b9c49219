"""Operations return views, which the page, the API and the commands only render."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Self, dataclass_transform

# As a field's metadata: the field's keys join those of the enclosing view, and are absent if it is None.
INLINE = {"json": "inline"}
# As a field's metadata: the field is for the page and the commands, and no part of the API.
HIDDEN = {"json": "hidden"}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class View:
    """Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    @classmethod
    def of(cls, *sources: object, **given: object) -> Self:
        """Each field that is not given comes from the first source that has an attribute of its name."""
        names = [own.name for own in fields(cls)]  # type: ignore[arg-type]
        found = {name: getattr(one, name) for one in sources[::-1] for name in names if hasattr(one, name)}
        return cls(**found | given)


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
    for own in fields(value):
        if own.metadata == HIDDEN:
            found.pop(own.name, None)
        else:
            item = as_json(getattr(value, own.name))
            found |= (item or {}) if own.metadata == INLINE else {own.name: item}
    return found


def merged(*views: Any) -> dict[str, Any]:
    """The keys of every view that is not None. Of two equal keys, the later wins."""
    return {key: value for view in views for key, value in (as_json(view) or {}).items()}
