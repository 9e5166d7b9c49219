"""Replace personal data that has a recognisable shape. Masking twice equals masking once."""

import re
from collections.abc import Callable, Iterable

from offscript_consumers.conversation import Turn

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[.-]\d\d?[.-]\d{4}")
_GROUP = re.compile(r"\d+")


def _passes_luhn(digits: str) -> bool:
    doubled = (int(d) * (1 + i % 2) for i, d in enumerate(reversed(digits)))
    return sum(n // 10 + n % 10 for n in doubled) % 10 == 0


def _cards(match: re.Match[str]) -> str:
    """Mask each card number in a run of digit groups, which may go on with an expiry date."""
    run = match[0]
    groups = list(_GROUP.finditer(run))
    pieces, kept_from, first = [], 0, 0
    while first < len(groups):
        digits, last_of_card = "", None
        for last in range(first, min(first + 5, len(groups))):
            digits += groups[last][0]
            if 13 <= len(digits) <= 19 and len(groups[first][0]) >= 4 and _passes_luhn(digits):
                last_of_card = last
                break
        if last_of_card is not None:
            pieces += [run[kept_from : groups[first].start()], "[card]"]
            first, kept_from = last_of_card, groups[last_of_card].end()
        first += 1
    return "".join(pieces) + run[kept_from:]


def _phone(match: re.Match[str]) -> str:
    run = match[0]
    digits = sum(character.isdigit() for character in run)
    fewest = 8 if run.startswith("+") else 9
    return "[phone]" if digits >= fewest and not _ISO_DATE.search(run) else run


# Each pattern starts only at the edge of a token and repeats within bounds, so the cost is linear.
_RULES: tuple[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]], ...] = (
    (re.compile(r"(?<![\w.+%-])[\w.+%-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}"), "[email]"),
    (
        re.compile(r"\b(?:(?:sk|pk|ghp|xox[bp])[-_][\w-]{20,400}|AKIA[A-Z0-9]{16}|eyJ[\w.-]{30,4000})"),
        "[secret]",
    ),
    (re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b"), "[iban]"),
    (re.compile(r"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])"), "[ssn]"),
    (re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)"), "[ip]"),
    (re.compile(r"(?<!\d)\d(?:[ -]?\d){12,80}"), _cards),
    (re.compile(r"(?<![A-Za-z0-9_])\+?\(?\d(?:[ .()-]{0,2}\d){7,40}(?![A-Za-z0-9_])"), _phone),
)
# Every rule needs one of these, and most turns have none.
_WORTH_A_LOOK = re.compile(
    r"@|\d(?:[ .()-]{0,2}\d){7}|\d\.\d+\.\d|[A-Z]{2}\d\d|(?:[sp]k|ghp|xox.)[-_]|AKIA|eyJ"
)


def mask(text: str) -> str:
    if not _WORTH_A_LOOK.search(text):
        return text
    # A placeholder can expose the edge of a neighbour, so go on until nothing changes.
    while (masked := _mask_once(text)) != text:
        text = masked
    return text


def _mask_once(text: str) -> str:
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text


def mask_turns(turns: Iterable[Turn]) -> tuple[Turn, ...]:
    return tuple(turn if turn.role == "tool_call" else Turn(turn.role, mask(turn.text)) for turn in turns)
