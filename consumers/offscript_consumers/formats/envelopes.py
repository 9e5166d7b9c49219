"""What log shippers and exports wrap records in, and the ordinary log lines that travel beside them."""

from collections.abc import Iterator

from offscript_consumers.formats.fields import Json, at, first
from offscript_consumers.formats.interface import LOG_LINE, Found, Inner
from offscript_consumers.formats.mapping import LogMapping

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
_LISTS = ("conversations", "dialogues", "dialogs", "data", "records", "events", "items", "results", "rows")


def recognises(data: Json) -> bool:
    is_shipped = bool(data.keys() & _SHIPPED) or len(data) == 1
    return (
        bool(data.keys() & _LOGGED) or (is_shipped and _line(data) is not None) or _listed(data) is not None
    )


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if (line := _line(data)) is not None:
        yield Inner(line, mapping.read_time(first(data, "time", "@timestamp", "timestamp")), from_log=True)
    elif (listed := _listed(data)) is not None:
        yield Inner(listed)
    else:
        yield LOG_LINE


def _line(data: Json) -> object:
    # Filebeat's `log` says where the line was read, and the line is in `message`.
    names = (name for name in _LINES if name != "log" or not isinstance(data.get("message"), str))
    return next((data[name] for name in names if isinstance(data.get(name), str | dict)), None)


def _listed(data: Json) -> object:
    return next((data[name] for name in _LISTS if isinstance(at(data, name, 0), dict)), None)
