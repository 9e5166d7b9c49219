"""What log shippers and exports wrap records in, and the ordinary log lines that travel beside them."""

from collections.abc import Iterator

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.fields import Json, at, first, maybe_json, quoted
from offscript_consumers.formats.interface import LOG_LINE, Found, Inner
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import ID_LABELS
from offscript_consumers.formats.speech import holds_a_conversation, speech_field

NAME = "envelope"
_LINES = ("log_processed", "json", "log", "message", "msg")
_SHIPPED = {
    "@timestamp",
    "@metadata",
    "source_type",
    "stream",
    "kubernetes",
    "host",
    "file",
    "time",
    "timestamp",
}
_LOGGED = {"level", "levelname", "severity", "log.level", "logger"}
_LISTS = (
    *("conversations", "dialogues", "dialogs", "data", "records", "events", "items", "results", "rows"),
    *("runs", "logEvents"),
)


def recognises(data: Json) -> bool:
    is_shipped = bool(data.keys() & _SHIPPED) or len(data) == 1
    return (
        bool(data.keys() & _LOGGED) or (is_shipped and _line(data) is not None) or _listed(data) is not None
    )


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    line = _line(data)
    if (name := _beside_the_line(data, line)) is not None:
        inner = maybe_json(data[name])
        if not isinstance(inner, dict):
            raise Unreadable(Reason.UNKNOWN_FORMAT, f"a log line has speech in {quoted(name)}: set a mapping")
        own = {key: data[key] for key in ID_LABELS if key in data}
        yield Inner(own | inner, mapping.read_time(first(data, "time", "@timestamp", "timestamp")))
    elif line is not None:
        yield Inner(line, mapping.read_time(first(data, "time", "@timestamp", "timestamp")), from_log=True)
    elif (listed := _listed(data)) is not None:
        yield Inner(listed)
    else:
        yield LOG_LINE


def _beside_the_line(data: Json, line: object) -> str | None:
    """A structured logger has a few words as the line, and the data in other fields."""
    if _listed(data) is not None or (line is not None and (not isinstance(line, str) or "{" in line)):
        return None
    if not holds_a_conversation(data):
        return None
    return next((name for name in data if holds_a_conversation(data[name])), speech_field(data))


def _line(data: Json) -> object:
    # Filebeat's `log` says where the line was read, and the line is in `message`.
    names = (name for name in _LINES if name != "log" or not isinstance(data.get("message"), str))
    return next((data[name] for name in names if isinstance(data.get(name), str | dict)), None)


def _listed(data: Json) -> object:
    return next((data[name] for name in _LISTS if isinstance(at(data, name, 0), dict)), None)
