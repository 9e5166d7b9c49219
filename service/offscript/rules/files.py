"""Load rules from a file."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from offscript.encoding.encoder import Encoder
from offscript.encoding.loading import load_encoder
from offscript.rules.declared import Rules
from offscript.rules.parsing import parse_rules
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.text import file_text

MOST_BYTES = 256 * 1024


def load_rules(path: str | os.PathLike[str], *, encoder: Encoder | None = None) -> Rules:
    """`encoder` reads `says` and `confirmed`. The default one is loaded only if a rule needs it."""
    return rules_in(read_text(Path(path)), str(path), lambda: encoder or load_encoder())


def rules_in(text: str, label: str, encoder: Callable[[], Encoder]) -> Rules:
    return Rules(*parse_rules(text, label), encoder)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return as_text(file.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise OffscriptError(f"Cannot read the rules {path}: {error.strerror}.") from None


def as_text(data: bytes, label: str) -> str:
    """In any encoding that a log may have."""
    if len(data) > MOST_BYTES:
        raise OffscriptError(f"{label} is larger than {MOST_BYTES >> 10} KiB, the limit for a rules file.")
    try:
        return re.sub(r"\r\n?", "\n", file_text(data))
    except UnicodeError:
        raise OffscriptError(f"Cannot read {label}: save it as UTF-8.") from None
