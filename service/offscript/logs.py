"""The log: one JSON object a line, or text on a terminal."""

import json
import logging
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

# Hiding a shorter secret would garble the log and give the secret away by its gaps.
SHORTEST_HIDDEN = 6


class _Formatter(logging.Formatter):
    """A message's arguments become fields when they are passed as a dict."""

    def __init__(self, secrets: Iterable[str], *, as_json: bool) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self._secrets = sorted((s for s in secrets if len(s) >= SHORTEST_HIDDEN), key=len, reverse=True)
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        if not self._as_json:
            return self._hidden(super().format(record))
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "message": self._hidden(record.getMessage()),
            "logger": record.name,
        }
        if record.name.startswith("offscript") and isinstance(record.args, Mapping):
            for name, value in record.args.items():
                entry[name] = value if isinstance(value, int | float) else self._hidden(str(value))
        if record.exc_info:
            entry["exception"] = self._hidden(self.formatException(record.exc_info))
        return json.dumps(entry)

    def _hidden(self, text: str) -> str:
        """Offscript logs no secret, but a library may."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def configure_logging(level: str, form: str = "text", secrets: Iterable[str] = ()) -> None:
    handler = logging.StreamHandler()
    as_json = form == "json" or (form == "auto" and not sys.stderr.isatty())
    handler.setFormatter(_Formatter(secrets, as_json=as_json))
    logging.basicConfig(handlers=[handler], level="WARNING", force=True)
    logging.captureWarnings(True)
    for ours in ("offscript", "offscript_consumers"):
        logging.getLogger(ours).setLevel(level)
    # These libraries log every retry of a failure that we report in one sentence.
    for noisy in ("kafka", "huggingface_hub"):
        logging.getLogger(noisy).setLevel("INFO" if level == "DEBUG" else "CRITICAL")
