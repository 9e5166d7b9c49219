"""Replace personal data and secrets with placeholders. Masking twice equals masking once.

With a `key`, each placeholder has a token. Only tool calls are given a key, so no token reaches the encoder.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import phonenumbers

from offscript_consumers import credentials, limits
from offscript_consumers.conversation import PLACEHOLDER, Conversation, Metadata, Turn, placeholder, token
from offscript_consumers.limits import cached_by_size

Hide = Callable[[str], str]
# With the no-break spaces and the dashes of word processors.
_SPACES, _DASHES = " \u00a0\u2007\u2009\u202f", "\u2010-\u2015\u2212-"
_SEPARATOR = f"[{_SPACES}.(){_DASHES}]"
_PHONE = re.compile(rf"(?<![A-Za-z0-9_])\+?\(?\d(?:{_SEPARATOR}{{0,3}}\d){{7,40}}(?![A-Za-z0-9_])")

# Digits alone name no country, so these are tried. Between them they have most shapes of number.
_REGIONS = ("US", "GB", "DE", "FR", "ES", "IT", "PL", "IN", "CN", "JP", "BR", "MX", "AU")
_CUE_CHARACTERS = 80
_PHONE_CUES = re.compile(
    r"(?P<phone>phone|(?<![a-z])(?:tel|t[eé]l[eé]|mobil|m[oó]vil|cell|call|fax|sms"
    r"|whatsapp|text me|reach|msisdn))"
    r"|(?<![a-z])(?:id|item|product|order|sku|ticket|invoice|tracking|booking|reservation|variant)s?(?![a-z])"
    r"|(?-i:[a-z]I[dD]s?)(?![a-z])",
    re.IGNORECASE,
)
_DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d-[01]\d-[0-3]\d|(?:[0-2]?\d|3[01])[.-](?:[0-2]?\d|3[01])[.-](?:19|20)\d\d)(?!\d)"
)
# From 2017 to 2033, in seconds down to nanoseconds.
_EPOCH = re.compile(r"1[5-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?")
_BARE = re.compile(r"\d{9,}(?:\.\d+)?")

_GROUP = re.compile(r"\d+")
_SPACE, _DASH = f"[{_SPACES}]", f"[{_DASHES}]"

# A shorter word equals a secret by chance.
SHORTEST_SECRET = 3
# An ordinary word seldom has more letters.
ORDINARY_LETTERS = 11
PIN_DIGITS = range(4, 7)
_PIN = re.compile(r"[pP](?<!\w.)(?i:in)\b")
# A longer reply names its values, and `credentials` finds a secret by its name.
LONGEST_ANSWER = 80


def _phones(hide: Hide, match: re.Match[str]) -> str:
    """Mask the phone numbers in a run of digits. Ids, dates and times have as many digits."""
    run, text = match[0], match.string
    digits = sum(map(str.isdigit, run))
    if run.startswith("+"):
        return hide(run) if digits >= 8 else run
    if not all(map(_BARE.fullmatch, run.split())):
        # Few numbers other than phone numbers are written in groups.
        return hide(run) if digits >= 9 and not _DATE.search(run) else run
    cues = list(_PHONE_CUES.finditer(text, max(0, match.start() - _CUE_CHARACTERS), match.start()))
    is_cued = bool(cues) and cues[-1]["phone"] is not None
    # The run is an id, by the words before it or as a key in JSON.
    if (cues and not is_cued) or text.startswith('":', match.end()):
        return run

    def masked_number(bare: re.Match[str]) -> str:
        is_possible = len(bare[0]) <= 15 and not _EPOCH.fullmatch(bare[0])
        return hide(bare[0]) if is_possible and (is_cued or _is_phone_number(bare[0])) else bare[0]

    return _BARE.sub(masked_number, run)


@lru_cache(4096)
def _is_phone_number(digits: str) -> bool:
    for written, region in ((f"+{digits}", None), *((digits, region) for region in _REGIONS)):
        with suppress(phonenumbers.NumberParseException):
            if phonenumbers.is_valid_number(phonenumbers.parse(written, region)):
                return True
    return False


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
            # Luhn's checksum.
            terms = (sum(divmod(int(d) * (1 + n % 2), 10)) for n, d in enumerate(reversed(digits)))
            if is_shaped and len(groups[first][0]) >= 4 and sum(terms) % 10 == 0:
                start, end = groups[first].start(), groups[last].end()
                pieces += [run[kept_from:start], hide(run[start:end])]
                first, kept_from = last, end
                break
        first += 1
    return "".join(pieces) + run[kept_from:]


# The hash of a value that was cut to size. It has no key yet, so masked parts could be guessed from it.
CUT_MARK = re.compile(r"\[sha:[0-9a-f]{24}\]")
_CUT_ENDING = re.compile(rf"(?: (?:{CUT_MARK.pattern}|\[cut\](?:#[a-z]{{10}})?))?\Z")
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
    "card": re.compile(rf"(?<!\d)\d(?:[{_SPACES}{_DASHES}]?\d){{12,80}}"),
    "phone": _PHONE,
}
# What each shape contains. A clue starts with a literal or a set, which `re` finds far sooner than a shape.
_CLUES = {
    "cut": re.compile(r"\[sha:"),
    "email": re.compile("@"),
    "secret": re.compile(r"k[-_]|gh.[-_]|_pat[-_]|xox.[-_]|AKIA|J(?<=eyJ)|Bearer |-BEGIN"),
    "iban": re.compile(r"[A-Z][A-Z]\d\d"),
    "ssn": re.compile(rf"{_DASH}\d\d{_DASH}\d{{4}}"),
    "ip": re.compile(r"\.\d+\.\d"),
    "card": re.compile(rf"\d(?:[{_SPACES}{_DASHES}]?\d){{12}}"),
    "phone": re.compile(rf"\d(?:(?<=\+\d)|(?<=\+\(\d)|(?:{_SEPARATOR}{{0,3}}+\d){{8}})"),
}
# Every clue has one of these, and most speech has none.
_ANY_CLUE = re.compile(r"[\d@_\[ABJ-](?:(?<![ABJ])|KIA|earer |(?<=eyJ))")
_NOT_PHONES = _SHAPES.keys() - {"phone"}
# A string of JSON or of a repr, or else a number that has become a placeholder.
_STRING_OR_NUMBER = re.compile(
    rf""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|(?P<number>(?<![-\d.])[-\d.]*+{PLACEHOLDER.pattern}[\d.eE+-]*)"""
)
# In JSON text, the letter of an escaped line break would hide the edge of what follows it.
_ESCAPE = re.compile(r"(\\[nrt])")
# So would a \uXXXX escape. Surrogates and controls stay as they are.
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
    if not (_ANY_CLUE.search(text) or credentials.has_cue(text)):
        return text
    # A cut text's mark is masked apart, or it would count as part of a secret before it.
    ending = _CUT_ENDING.findall(text[-_REACH:])[0] if "[sha:" in text or "[cut]" in text else ""
    text = text.removesuffix(ending)
    # A placeholder can expose the edge of a neighbour, so go on until nothing changes.
    while (masked := _without_shapes(credentials.without_credentials(text, key), key)) != text:
        text = masked
    return text + (ending and _mask_once(ending, key))


def _without_shapes(text: str, key: bytes | None) -> str:
    if "\\" not in text:
        return _mask_once(text, key)
    plain = _CODE_POINT.sub(lambda escape: chr(int(escape[1], 16)), text)
    masked = "".join(_mask_once(piece, key) for piece in _ESCAPE.split(plain))
    return text if masked == plain else masked


def _mask_once(text: str, key: bytes | None, kinds: Iterable[str] = _SHAPES) -> str:
    for kind in kinds:
        if _CLUES[kind].search(text):
            read = {"card": _cards, "phone": _phones}.get(kind, lambda hide, match: hide(match[0]))
            text = _SHAPES[kind].sub(partial(read, partial(placeholder, kind, key=key)), text)
    return text


def mask_turns(turns: Iterable[Turn], key: bytes) -> tuple[Turn, ...]:
    """Masks each turn by itself. `mask_conversation` also finds secrets that only another turn reveals."""
    return tuple([_mask_turn(turn, key) for turn in turns])


# Call logs repeat each turn in every later request, and every call of a tool has the same names.
_mask_speech = cached_by_size(mask)
_mask_name = cached_by_size(lambda field, key: mask_arguments(field, key, "id"))


def _mask_turn(turn: Turn, key: bytes) -> Turn:
    if turn.role != "tool_call":
        text = _mask_speech(turn.text)
        return turn if text == turn.text and turn.arguments is turn.result is None else Turn(turn.role, text)
    result = turn.result and mask_result(turn.result, key)
    return turn.changed(mask_arguments(turn.arguments, key), result, turn.error)


@cached_by_size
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
    return f'"{found[0]}"' if found["number"] and found["kind"] != "cut" else found[0]


def mask_arguments(value: Any, key: bytes | None, name: str = "") -> Any:
    """`name` is the value's key. Ids stay, so that people can find them."""
    if isinstance(value, dict):
        # {"name": "password", "value": "x"}, as headers and form fields are listed.
        listed = str(value.get("name") or value.get("key") or value.get("field"))
        names = dict.fromkeys(value, name) if credentials.holds_only_secrets(name) else {}
        names |= {"value": listed} if credentials.is_secret_name(listed) else {}
        return {
            _mask_name(field, key) if isinstance(field, str) else field: mask_arguments(
                item, key, names.get(field) or str(field)
            )
            for field, item in value.items()
        }
    if isinstance(value, list):
        return [mask_arguments(item, key, name) for item in value]
    if value is None or isinstance(value, bool) or value == "":
        return value
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if credentials.is_secret_name(name):
        return text if PLACEHOLDER.fullmatch(text) else placeholder("secret", text, key)
    if _PERSONAL_NAME.search(name) and not isinstance(value, float):
        # Under such a name, any long run of digits is personal.
        masked = re.sub(r"\d{9,}", lambda digits: placeholder("phone", digits[0], key), mask(text, key))
        return value if masked == text else masked
    if not isinstance(value, str):
        return value
    is_id = _CODE.fullmatch(value) or (_NUMERIC_ID.fullmatch(value) and _ID_NAME.search(name))
    if is_id and _mask_once(value, key, _NOT_PHONES) == value:
        return value
    return mask(value, key)


def mask_metadata(metadata: Metadata) -> Metadata:
    found = {}
    for key, value in metadata.items():
        if not (_TRACE_NAME.search(key) and _TRACE.fullmatch(str(value))):
            value = mask_arguments(value, None, key)
            value = value[: limits.METADATA_VALUE_CHARACTERS] if isinstance(value, str) else value
        found[mask(key)[: limits.METADATA_KEY_CHARACTERS]] = value
    return found


def cut(text: str, length: int) -> str:
    """Cuts the text to at most this length, and never through a value that masking would recognise."""
    return text if len(text) <= length else _cut(text[: length + _REACH], length)


@cached_by_size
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


def masked(conversations: Iterable[Conversation]) -> list[Conversation]:
    """For use without a database and its key, as in a reference. Tokens then only number the values."""
    return [_numbered(mask_conversation(conversation, b"")) for conversation in conversations]


def mask_conversation(conversation: Conversation, key: bytes) -> Conversation:
    turns = without_told_secrets(mask_turns(conversation.turns, key), key)
    return replace(conversation, turns=turns, metadata=mask_metadata(conversation.metadata))


def without_told_secrets(turns: Sequence[Turn], key: bytes) -> tuple[Turn, ...]:
    """In masked turns, hide the answer to "What is your PIN?" and any word that a call has as a secret."""
    details = repr([(turn.arguments, turn.result) for turn in turns if turn.role == "tool_call"])
    tokens = {found["token"] for found in PLACEHOLDER.finditer(details) if found["kind"] == "secret"}

    def is_known(word: str) -> bool:
        return len(word) >= SHORTEST_SECRET and token(word, key) in tokens

    def is_repeated(word: str) -> bool:
        """An agent's ordinary word stays, even if it is also somebody's password."""
        return (len(word) > ORDINARY_LETTERS or credentials.looks_secret(word)) and is_known(word)

    def is_in_result(word: str) -> bool:
        """In a result, a number that equals a PIN is likelier an amount or a status."""
        return not word.isdigit() and is_repeated(word)

    def hidden(turn: Turn, before: Turn | None) -> Turn:
        role, text = turn.role, turn.text
        if role == "tool_call":
            result = turn.result and tokens and credentials.without_words(turn.result, is_in_result, key)
            return turn.changed(turn.arguments, result, turn.error) if result else turn
        is_bare = role == "user" and len(text) <= LONGEST_ANSWER and "[secret]" not in text
        if is_bare and before and before.role == "agent" and credentials.asks_for_secret(before.text):
            text = credentials.without_words(
                text, lambda word: credentials.looks_secret(word) or is_known(word)
            )
        elif role == "user" and _PIN.search(text):
            # People think aloud: "I remember my PIN now. Try 4821, or else 4812."
            text = credentials.without_words(
                text, lambda w: (w.isdigit() and len(w) in PIN_DIGITS) or is_known(w)
            )
        elif tokens:
            text = credentials.without_words(text, is_known if role == "user" else is_repeated)
        return turn if text == turn.text else Turn(role, text)

    return tuple(map(hidden, turns, [None, *turns]))


def _numbered(conversation: Conversation) -> Conversation:
    """A token without a secret key would give its value away to anyone who tried enough guesses."""
    numbers: dict[str, int] = {}

    def renamed(found: re.Match[str]) -> str:
        number = numbers.setdefault(found[0], len(numbers))
        return placeholder(found["kind"], str(number), b"") if found["token"] else found[0]

    def numbered(call: Turn) -> Turn:
        if call.role != "tool_call" or "]#" not in (details := json.dumps([call.arguments, call.result])):
            return call
        arguments, result = json.loads(PLACEHOLDER.sub(renamed, details))
        return call.changed(arguments, result, call.error)

    return replace(conversation, turns=tuple(map(numbered, conversation.turns)))
