"""Replace personal data and secrets with placeholders. Masking twice equals masking once.

With a `key`, each placeholder has a token. Only tool calls are given a key, so no token reaches the encoder.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from offscript_consumers import limits, phones
from offscript_consumers.conversation import Metadata, Scalar, Turn
from offscript_consumers.credentials import Hide, holds_only_secrets, is_secret_name, without_credentials
from offscript_consumers.placeholders import PLACEHOLDER, placeholder

_GROUP = re.compile(r"\d+")
_SPACE, _DASH = f"[{phones.SPACES}]", f"[{phones.DASHES}]"


def _passes_luhn(digits: str) -> bool:
    doubled = (int(d) * (1 + i % 2) for i, d in enumerate(reversed(digits)))
    return sum(n // 10 + n % 10 for n in doubled) % 10 == 0


def _cards(hide: Hide, match: re.Match[str]) -> str:
    """Mask each card number in a run of digit groups, which may go on with an expiry date."""
    run = match[0]
    groups = list(_GROUP.finditer(run))
    pieces, kept_from, first = [], 0, 0
    while first < len(groups):
        digits = ""
        for last in range(first, min(first + 5, len(groups))):
            digits += groups[last][0]
            # Only airlines' cards, of 15 digits, start with a 1 as epochs do.
            is_shaped = len(digits) == 15 if digits[0] == "1" else 13 <= len(digits) <= 19
            if is_shaped and len(groups[first][0]) >= 4 and _passes_luhn(digits):
                start, end = groups[first].start(), groups[last].end()
                pieces += [run[kept_from:start], hide(run[start:end])]
                first, kept_from = last, end
                break
        first += 1
    return "".join(pieces) + run[kept_from:]


def _whole(hide: Hide, match: re.Match[str]) -> str:
    return hide(match[0])


# The hash of a value that was cut to size. It has no key yet, so masked parts could be guessed from it.
CUT_MARK = re.compile(r"\[sha:[0-9a-f]{24}\]")
_KEYS = (
    r"\b(?:(?:[spr]k|gh[opsu]|github_pat|xox[abp])[-_][\w-]{20,400}|AKIA[A-Z0-9]{16}|eyJ[\w.-]{30,4000})"
    r"|(?<=Bearer )(?=[a-zA-Z]{0,99}[\d._-])[\w.~+/=-]{12,4000}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{0,8000}"
)
_IBAN = rf"\b[A-Z]{{2}}\d\d(?:{_SPACE}?[A-Z0-9]{{4}}){{3,7}}(?:{_SPACE}?[A-Z0-9]{{1,3}})?\b"
# Each pattern starts only at the edge of a token and repeats within bounds, so the cost is linear.
_SHAPES: dict[str, re.Pattern[str]] = {
    "cut": CUT_MARK,
    "email": re.compile(r"(?<![\w.+%-])(?<!\]#)[\w.+%-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}"),
    "secret": re.compile(_KEYS),
    "iban": re.compile(_IBAN),
    "ssn": re.compile(rf"(?<![\w-])\d{{3}}{_DASH}\d\d{_DASH}\d{{4}}(?![\w-])"),
    "ip": re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)"),
    "card": re.compile(rf"(?<!\d)\d(?:[{phones.SPACES}{phones.DASHES}]?\d){{12,80}}"),
    "phone": phones.RUN,
}
_READERS: dict[str, Callable[[Hide, re.Match[str]], str]] = {"card": _cards, "phone": phones.masked_run}
# Every shape needs one of these, and most turns have none.
_WORTH_A_LOOK = re.compile(
    rf"@|\d(?:{phones.SEPARATOR}{{0,3}}\d){{7}}|\d\.\d+\.\d|[A-Z]{{2}}\d\d|(?:[spr]k|gh.|_pat|xox.)[-_]"
    r"|AKIA|eyJ|Bearer |-BEGIN|\[sha:"
)
# A string of JSON or of a repr, or else a number that has become a placeholder.
_STRING_OR_NUMBER = re.compile(
    rf""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|(?P<number>(?<![-\d.])[-\d.]*+{PLACEHOLDER.pattern}[\d.eE+-]*)"""
)
# In JSON text, the letter of an escaped line break would hide the edge of what follows it.
_ESCAPE = re.compile(r"(\\[nrt])")
# So would a character that is written as its number. Surrogates and controls stay as they are.
_CODE_POINT = re.compile(r"(?<!\\)\\++u(?!00[01]|[dD][89a-fA-F])([0-9a-fA-F]{4})")
# No shape needs to see further than this to know that it matches.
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


def mask(text: str, key: bytes | None = None) -> str:
    """Speech, or JSON with any escapes."""
    # A placeholder can expose the edge of a neighbour, so go on until nothing changes.
    while (masked := _without_shapes(without_credentials(text, _hider("secret", key)), key)) != text:
        text = masked
    return text


def _hider(kind: str, key: bytes | None) -> Hide:
    return partial(placeholder, kind, key=key)


def _without_shapes(text: str, key: bytes | None) -> str:
    if "\\" not in text:
        return _mask_once(text, key) if _WORTH_A_LOOK.search(text) else text
    plain = _CODE_POINT.sub(lambda escape: chr(int(escape[1], 16)), text)
    pieces = (_mask_once(p, key) if _WORTH_A_LOOK.search(p) else p for p in _ESCAPE.split(plain))
    return text if (masked := "".join(pieces)) == plain else masked


def _mask_once(text: str, key: bytes | None, kinds: Iterable[str] = _SHAPES) -> str:
    for kind in kinds:
        text = _SHAPES[kind].sub(partial(_READERS.get(kind, _whole), _hider(kind, key)), text)
    return text


def mask_turns(turns: Iterable[Turn], key: bytes) -> tuple[Turn, ...]:
    """Masks each turn by itself. `whole_masking` also finds secrets that only another turn reveals."""
    return tuple(
        _mask_call(turn, key) if turn.role == "tool_call" else Turn(turn.role, mask(turn.text))
        for turn in turns
    )


def _mask_call(call: Turn, key: bytes) -> Turn:
    arguments, result = mask_arguments(call.arguments, key), call.result and mask_result(call.result, key)
    is_same = (arguments, result) == (call.arguments, call.result)
    return call if is_same else replace(call, arguments=arguments, result=result)


# Call logs repeat each result in every later request.
@lru_cache(4096)
def mask_result(text: str, key: bytes) -> str:
    """JSON stays JSON, so that a call's outcome reads the same with and without masking."""
    masked = mask(text, key)
    is_json = text.lstrip().startswith(("{", "[", "(", '"'))
    return _STRING_OR_NUMBER.sub(_with_quotes, masked) if is_json and masked != text else masked


def _with_quotes(found: re.Match[str]) -> str:
    """Quotes a number that has become a placeholder, also in JSON that stands inside a string."""
    if found[0].startswith('"{') and PLACEHOLDER.search(found[0]):
        with suppress(ValueError):
            return json.dumps(_STRING_OR_NUMBER.sub(_with_quotes, json.loads(found[0])), ensure_ascii=False)
    return f'"{found[0]}"' if found["number"] else found[0]


def mask_arguments(value: Any, key: bytes | None, name: str = "") -> Any:
    """`name` is the value's key. Ids stay, so that people can find them."""
    if isinstance(value, dict):
        # {"name": "password", "value": "x"}, as headers and form fields are listed.
        listed = str(value.get("name") or value.get("key") or value.get("field"))
        names = dict.fromkeys(value, name) if holds_only_secrets(name) else {}
        names |= {"value": listed} if is_secret_name(listed) else {}
        return {
            mask_arguments(field, key, "id"): mask_arguments(item, key, names.get(field) or str(field))
            for field, item in value.items()
        }
    if isinstance(value, list):
        return [mask_arguments(item, key, name) for item in value]
    if value is None or isinstance(value, bool) or value == "":
        return value
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if is_secret_name(name):
        return text if PLACEHOLDER.fullmatch(text) else placeholder("secret", text, key)
    if _PERSONAL_NAME.search(name) and not isinstance(value, float):
        # Under such a name, any long run of digits is personal.
        masked = re.sub(r"\d{9,}", partial(_whole, _hider("phone", key)), mask(text, key))
        return value if masked == text else masked
    if not isinstance(value, str):
        return value
    is_id = _CODE.fullmatch(value) or (_ID_NAME.search(name) and _NUMERIC_ID.fullmatch(value))
    if is_id and not _WORTH_A_LOOK.search(value):
        return value
    return (
        value if is_id and _mask_once(value, key, _SHAPES.keys() - {"phone"}) == value else mask(value, key)
    )


def mask_metadata(metadata: Metadata) -> dict[str, Scalar]:
    return {
        mask(key)[: limits.METADATA_KEY_CHARACTERS]: _mask_value(key, value)
        for key, value in metadata.items()
    }


def _mask_value(key: str, value: Scalar) -> Scalar:
    if _TRACE_NAME.search(key) and _TRACE.fullmatch(str(value)):
        return value
    masked: Scalar = mask_arguments(value, None, key)
    return masked[: limits.METADATA_VALUE_CHARACTERS] if isinstance(masked, str) else masked


def cut(text: str, length: int) -> str:
    """Cuts the text to at most this length, and never through a value that masking would recognise."""
    return text if len(text) <= length else _cut(text[: length + _REACH], length)


@lru_cache(1024)
def _cut(text: str, length: int) -> str:
    while 0 < length < len(text):
        start = max(0, length - _REACH)
        around = _ESCAPE.sub("\n\n", text[start : length + _REACH])
        found = (match for pattern in _SHAPES.values() for match in pattern.finditer(around))
        halved = [match.start() for match in found if match.start() < length - start < match.end()]
        if not halved:
            break
        length = start + min(halved)
    return text[:length]
