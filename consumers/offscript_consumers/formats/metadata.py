"""What a log says about a conversation besides its turns. It is cut to size, and never causes a reject."""

import math
from collections.abc import Iterator, Mapping, Sequence

from offscript_consumers import limits
from offscript_consumers.conversation import TRACE_ID, Metadata, Scalar
from offscript_consumers.formats.fields import maybe_json, storable
from offscript_consumers.masking import cut

ID_LABELS = (
    *("conversation_id", "conversationId", "session_id", "sessionId"),
    *("thread_id", "chat_id", "threadId", "chatId"),
)
# Labels have their own fields in an event.
_LABELS = frozenset((*ID_LABELS, "workflow", "agent_version", "end"))


def read_metadata(*places: object, without: tuple[str, ...] = ()) -> dict[str, Scalar]:
    """Each key from the first of these objects that has it. `without` has key prefixes to leave out."""
    found: dict[str, Scalar] = {}
    for place in places:
        for key, value in flattened(maybe_json(place)):
            if key not in _LABELS and not key.startswith(without):
                found.setdefault(key, value)
            if len(found) == limits.METADATA_KEYS:
                return found
    return found


def flattened(data: object, prefix: str = "") -> Iterator[tuple[str, Scalar]]:
    """Nested objects give dotted keys. Lists, empty values and overlong keys are left out."""
    for name, value in data.items() if isinstance(data, Mapping) else ():
        key = prefix + storable(str(name))
        if not key or len(key) > limits.METADATA_KEY_CHARACTERS:
            continue
        if isinstance(value, Mapping):
            yield from flattened(value, f"{key}.")
        elif isinstance(value, str) and (text := cut(value.strip(), limits.METADATA_VALUE_CHARACTERS)):
            yield key, storable(text)
        elif isinstance(value, int | float) and abs(value) < (2**64 if isinstance(value, int) else math.inf):
            yield key, value


def merged(parts: Sequence[Metadata]) -> dict[str, Scalar]:
    """A later value replaces an earlier value, as an outcome must. Only `trace_id` keeps its first value."""
    values: dict[str, Scalar] = {}
    places: dict[str, int] = {}
    for part in parts:
        for place, (key, value) in enumerate(part.items()):
            if key != TRACE_ID or key not in values:
                values[key] = value
            places[key] = min(place, places.get(key, place))
    # Each record lists what matters most first, so a record with many keys cannot crowd out the others.
    kept = set(sorted(places, key=places.__getitem__)[: limits.METADATA_KEYS])
    return {key: value for key, value in values.items() if key in kept}
