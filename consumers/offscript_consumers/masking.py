"""Replace personal data that has a recognisable shape. Masking twice equals masking once."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from offscript_consumers import limits, phones
from offscript_consumers.conversation import Metadata, Scalar, Turn

_GROUP = re.compile(r"\d+")
_SPACE, _DASH = f"[{phones.SPACES}]", f"[{phones.DASHES}]"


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
            # Only airlines' cards, of 15 digits, start with a 1 as epochs do.
            is_shaped = len(digits) == 15 if digits[0] == "1" else 13 <= len(digits) <= 19
            if is_shaped and len(groups[first][0]) >= 4 and _passes_luhn(digits):
                last_of_card = last
                break
        if last_of_card is not None:
            pieces += [run[kept_from : groups[first].start()], "[card]"]
            first, kept_from = last_of_card, groups[last_of_card].end()
        first += 1
    return "".join(pieces) + run[kept_from:]


# Each pattern starts only at the edge of a token and repeats within bounds, so the cost is linear.
_RULES: tuple[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]], ...] = (
    (re.compile(r"(?<![\w.+%-])[\w.+%-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}"), "[email]"),
    (
        re.compile(r"\b(?:(?:sk|pk|ghp|xox[bp])[-_][\w-]{20,400}|AKIA[A-Z0-9]{16}|eyJ[\w.-]{30,4000})"),
        "[secret]",
    ),
    (
        re.compile(rf"\b[A-Z]{{2}}\d\d(?:{_SPACE}?[A-Z0-9]{{4}}){{3,7}}(?:{_SPACE}?[A-Z0-9]{{1,3}})?\b"),
        "[iban]",
    ),
    (re.compile(rf"(?<![\w-])\d{{3}}{_DASH}\d\d{_DASH}\d{{4}}(?![\w-])"), "[ssn]"),
    (re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)"), "[ip]"),
    (re.compile(rf"(?<!\d)\d(?:[{phones.SPACES}{phones.DASHES}]?\d){{12,80}}"), _cards),
    (phones.RUN, phones.masked_run),
)
# Every rule needs one of these, and most turns have none.
_WORTH_A_LOOK = re.compile(
    rf"@|\d(?:{phones.SEPARATOR}{{0,3}}\d){{7}}|\d\.\d+\.\d|[A-Z]{{2}}\d\d|(?:[sp]k|ghp|xox.)[-_]|AKIA|eyJ"
)
# In JSON text, the letter of an escaped line break would hide the edge of what follows it.
_ESCAPE = re.compile(r"(\\[nrt])")
# So would a character that is written as its number. Surrogates and controls stay as they are.
_CODE_POINT = re.compile(r"\\+u(?!00[01]|[dD][89a-fA-F])([0-9a-fA-F]{4})")
# No rule needs to see further than this to know that it matches.
_REACH = 200

# Many ids hold as many digits as a phone number. An argument's name or a letter tells them apart.
_ID_NAME = re.compile(
    r"(?:(?:\b|_)(?:id|ID|ref|reference|sku)|I[dD]|(?i:"
    r"(?:order|ticket|booking|reservation|invoice|tracking|item|product)[_ -]?(?:number|no)?))s?$"
)
_PERSONAL_NAME = re.compile(r"phone|mobile|msisdn|caller|card|ssn|tax|national|passport", re.IGNORECASE)
_CODE = re.compile(r"#?(?=.*[A-Za-z])[\w-]{1,64}", re.ASCII)
_NUMERIC_ID = re.compile(r"(?!\d{3}-\d{3}-\d{4}$)#?[\d-]{1,64}")
# A trace id is random, so now and then its digits pass for a card or a phone number.
_TRACE_NAME = re.compile(r"(?:trace|span)[_.-]?id$", re.IGNORECASE)
_TRACE = re.compile(r"[0-9a-fA-F-]{16,64}")
_SECRET_NAME = re.compile(r"password|secret|api[_-]?key|authorization|cookie|token$", re.IGNORECASE)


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
    return tuple(
        _mask_call(turn) if turn.role == "tool_call" else Turn(turn.role, mask(turn.text)) for turn in turns
    )


def _mask_call(call: Turn) -> Turn:
    arguments, result = mask_arguments(call.arguments), call.result and mask_result(call.result)
    is_same = (arguments, result) == (call.arguments, call.result)
    return call if is_same else replace(call, arguments=arguments, result=result)


# Call logs repeat each result in every later request.
@lru_cache(4096)
def mask_result(text: str) -> str:
    # A placeholder can be longer than what it replaces.
    return mask_escaped(text)[: limits.RESULT_CHARACTERS]


def mask_escaped(text: str) -> str:
    if "\\" not in text:
        return mask(text)
    plain = _CODE_POINT.sub(lambda escape: chr(int(escape[1], 16)), text)
    masked = "".join(map(mask, _ESCAPE.split(plain)))
    return text if masked == plain else masked


def mask_arguments(value: Any, name: str = "") -> Any:
    """`name` is the key that the value stands under. Ids stay, so that calls can be told apart."""
    if isinstance(value, dict):
        return {mask_arguments(key, "id"): mask_arguments(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_arguments(item, name) for item in value]
    if isinstance(value, int) and _PERSONAL_NAME.search(name):
        return value if (masked := _mask_personal(str(value))) == str(value) else masked
    if not isinstance(value, str) or not _WORTH_A_LOOK.search(value):
        return value
    is_id = _CODE.fullmatch(value) or (_ID_NAME.search(name) and _NUMERIC_ID.fullmatch(value))
    if is_id and not _PERSONAL_NAME.search(name):
        others = (rule for rule in _RULES if rule[0] is not phones.RUN)
        if all(pattern.sub(replacement, value) == value for pattern, replacement in others):
            return value
    return _mask_personal(value) if _PERSONAL_NAME.search(name) else mask_escaped(value)


def _mask_personal(value: str) -> str:
    """Its name has said what the digits are."""
    return re.sub(r"\d{9,}", "[phone]", mask_escaped(value))


def mask_metadata(metadata: Metadata) -> dict[str, Scalar]:
    return {
        mask(key)[: limits.METADATA_KEY_CHARACTERS]: _mask_value(key, value)
        for key, value in metadata.items()
    }


def _mask_value(key: str, value: Scalar) -> Scalar:
    if _TRACE_NAME.search(key) and _TRACE.fullmatch(str(value)):
        return value
    masked: Scalar = "[secret]" if _SECRET_NAME.search(key) else mask_arguments(value, key)
    return masked[: limits.METADATA_VALUE_CHARACTERS] if isinstance(masked, str) else masked


def cut(text: str, length: int) -> str:
    """At most this long. It ends before anything that masking would no longer recognise by its half."""
    return text if len(text) <= length else _cut(text[: length + _REACH], length)


@lru_cache(1024)
def _cut(text: str, length: int) -> str:
    while 0 < length < len(text):
        start = max(0, length - _REACH)
        around = _ESCAPE.sub("\n\n", text[start : length + _REACH])
        found = (match for pattern, _ in _RULES for match in pattern.finditer(around))
        halved = [match.start() for match in found if match.start() < length - start < match.end()]
        if not halved:
            break
        length = start + min(halved)
    return text[:length]
