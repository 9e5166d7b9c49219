"""Find the JSON values in a stream of text, without holding all of it."""

import json
import re
from collections.abc import Iterator

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.decoding import is_bare_message
from offscript_consumers.sources.text import Piece, as_piece

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,:\x1e]*")
_ARRAY_OPENING = re.compile(r"\[\s*(?=[{\[\]])")
_LONGEST_LITERAL = len("-Infinity")


def json_values(lines: Iterator[str], *, under: str | None = None) -> Iterator[Piece]:
    """JSON Lines, pretty-printed JSON and arrays, one value at a time. A bad value costs only itself.

    With `under`, the values are in the array that an object has under this key.
    """
    scanner, in_array = _Scanner(lines), False
    while (character := scanner.skip_blanks()) is not None:
        if under and not in_array and character != "[":
            scanner.skip_field(unless=under)
        elif character == "]" if in_array else character == "[" and scanner.opens_batch():
            scanner.take(1)
            in_array = not in_array
        else:
            yield scanner.value()
    if in_array:
        problem = Unreadable(Reason.MALFORMED, "the array is not closed: is the file cut off?")
        yield Piece(scanner.line, b"", problem)


class _Scanner:
    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._text, self._at = lines, "", 0
        self.line, self._column = 1, 0

    def skip_blanks(self) -> str | None:
        while True:
            self.take(_BETWEEN.match(self._text, self._at).end() - self._at)  # type: ignore[union-attr]
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._read_more():
                return None

    def opens_batch(self) -> bool:
        """Whether this array holds records. An array of bare messages is itself a record."""
        while not self._text[self._at + 1 : self._at + 1000].strip() and self._read_more():
            pass
        opening = _ARRAY_OPENING.match(self._text, self._at)
        return opening is not None and not is_bare_message(self._parse(len(opening[0]))[0])

    def skip_field(self, unless: str) -> None:
        """Passes a brace, or a key with its value. The value of `unless` is left to be read."""
        key, length = self._parse(0) if self._text[self._at] == '"' else (None, 1)
        self.take(length or 1)
        if key not in (None, unless) and self.skip_blanks():
            self.take(self._parse(0)[1] or 1)

    def value(self) -> Piece:
        line = self.line
        length = self._parse(0)[1] if self._text[self._at] in "{[" else None
        return self._damaged() if length is None else as_piece(line, self.take(length))

    def take(self, length: int) -> str:
        taken, self._at = self._text[self._at : self._at + length], self._at + length
        self.line += taken.count("\n")
        self._column = length - taken.rfind("\n") - 1 if "\n" in taken else self._column + length
        return taken

    def _parse(self, offset: int) -> tuple[object, int | None]:
        """The value at this offset, and its end. More text is read while the value may be incomplete."""
        while True:
            try:
                parsed, end = _DECODER.raw_decode(self._text, self._at + offset)
                return parsed, end - self._at
            except json.JSONDecodeError as error:
                is_at_end = error.pos >= len(self._text) - _LONGEST_LITERAL
                is_cut = is_at_end or error.msg.startswith("Unterminated")
            except (RecursionError, ValueError):
                is_cut = False
            if not (is_cut and len(self._text) - self._at <= limits.RECORD_BYTES and self._read_more()):
                return None, None

    def _damaged(self) -> Piece:
        """The rest of the line. A pretty-printed object goes on to its closing brace."""
        line, indent = self.line, self._column
        kept = self._rest_of_line()
        if kept.strip() == "{":
            while self._at < len(self._text) or self._read_more():
                upcoming = self._text[self._at : self._at + indent + 1]
                if upcoming.lstrip() == "{":
                    break
                following = self._rest_of_line()
                kept += following if len(kept) <= limits.RECORD_BYTES else ""
                if upcoming.strip():
                    break
        return as_piece(line, kept)

    def _rest_of_line(self) -> str:
        """Text past the size limit is dropped. Enough is kept for the record to be refused as too large."""
        kept = ""
        while True:
            end = self._text.find("\n", self._at)
            part = self.take((len(self._text) if end < 0 else end + 1) - self._at)
            kept += part if len(kept) <= limits.RECORD_BYTES else ""
            if end >= 0 or not self._read_more():
                return kept

    def _read_more(self) -> bool:
        """At least doubles what is held, so that retrying a long value costs linear time in all."""
        parts, wanted = [self._text[self._at :]], len(self._text) - self._at
        for line in self._lines:
            parts.append(line)
            if (wanted := wanted - len(line)) < 0:
                break
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1
