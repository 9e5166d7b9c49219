"""Whether a call's value came from somewhere: an earlier result, or the user's words."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from offscript.detector.calls import CUT, comparable
from offscript_consumers.conversation import PLACEHOLDER, Turn
from offscript_consumers.masking import mask_turns

# Neither 1,500 nor 19.90 differs from 1500 and 19.9.
_PADDING = re.compile(r"(?<=\d),(?=\d{3}\b)|(?<=\.\d)0\b|(?<=\d)\.00?\b")
_PIECE = re.compile(r"[^\W\d_]+|\d+")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
# In speech, a run of this many digits may be masked as a phone number, though it is an id.
PHONE_DIGITS = 8


class Sources:
    """A conversation's results and user turns. They are masked, so that every surface gives one answer."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._turns = turns
        # Each turn's pieces, and the turns that have each piece, so that no search reads every text.
        self._split: list[str] = []
        self._turns_with: dict[str, list[int]] = defaultdict(list)

    @cached_property
    def _texts(self) -> dict[int, str]:
        given = {n: t for n, t in enumerate(self._turns) if t.role == "user" or t.result}
        masked = mask_turns((Turn(t.role, t.text, result=t.result) for t in given.values()), b"")
        return {n: turn.result or turn.text for n, turn in zip(given, masked, strict=True)}

    def has(self, value: str, before: int) -> bool | None:
        """None if it may have stood in a part that is masked or cut. "K-17421" is found in "k 17421"."""
        if not (pieces := _pieces(value)):
            return True
        rarest, wanted = min((self._turns_with[piece] for piece in pieces), key=len), f" {' '.join(pieces)} "
        if any(wanted in self._split[turn] for turn in rarest[: bisect_left(rarest, before)]):
            return True
        # Most values come from early turns, and then the long results after them are never split.
        if any(wanted in self._split_up(turn) for turn in range(len(self._split), before)):
            return True
        may_be_masked = PLACEHOLDER.search(value) or sum(map(str.isdigit, value)) >= PHONE_DIGITS
        may_be_masked = may_be_masked or value in self._after_masked
        first_masked, first_cut = self._first_hidden
        return None if first_cut < before or (may_be_masked and first_masked < before) else False

    def _split_up(self, turn: int) -> str:
        pieces = _pieces(_ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), self._texts.get(turn, "")))
        for piece in set(pieces):
            self._turns_with[piece].append(turn)
        self._split.append(f" {' '.join(pieces)} ")
        return self._split[-1]

    @cached_property
    def _after_masked(self) -> set[str]:
        """What calls took just after the user said something masked, such as a user name in an address."""
        found, is_masked = set[str](), False
        for number, turn in enumerate(self._turns):
            if turn.role == "user":
                is_masked = bool(PLACEHOLDER.search(self._texts[number]))
            found.update(leaves(turn.arguments) if is_masked else ())
        return found

    @cached_property
    def _first_hidden(self) -> tuple[int, int]:
        """Masked speech has no tokens to compare. A call without a result is as good as cut."""
        texts, end = self._texts.items(), len(self._turns)
        masked = (n for n, text in texts if any(not found["token"] for found in PLACEHOLDER.finditer(text)))
        cut = (n for n, text in texts if CUT.search(text) or _is_unclosed(text))
        if all(turn.result is None for turn in self._turns):
            cut = (n for n, turn in enumerate(self._turns) if turn.role == "tool_call" and not turn.error)
        return next(masked, end), next(cut, end)


def leaves(value: Any) -> Iterator[str]:
    """The texts and numbers in an argument, at any depth."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield comparable(value)


def _is_unclosed(text: str) -> bool:
    """Logs also cut JSON without a mark."""
    return text.startswith(("{", "[")) and sum(map(text.count, "{[")) > sum(map(text.count, "}]"))


def _pieces(text: str) -> list[str]:
    return _PIECE.findall(_PADDING.sub("", text.casefold()))
