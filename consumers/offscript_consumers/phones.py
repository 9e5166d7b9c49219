"""Tell phone numbers from ids, dates and times that have as many digits."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import phonenumbers

# With the no-break spaces and the dashes of word processors.
SPACES, DASHES = " \u00a0\u2007\u2009\u202f", "\u2010-\u2015\u2212-"
SEPARATOR = f"[{SPACES}.(){DASHES}]"
RUN = re.compile(rf"(?<![A-Za-z0-9_])\+?\(?\d(?:{SEPARATOR}{{0,3}}\d){{7,40}}(?![A-Za-z0-9_])")

# Digits alone name no country, so these are tried. Between them they have most shapes of number.
_REGIONS = ("US", "GB", "DE", "FR", "ES", "IT", "PL", "IN", "CN", "JP", "BR", "MX", "AU")
_CUE_CHARACTERS = 80
_CUES = re.compile(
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


def masked_run(hide: Callable[[str], str], match: re.Match[str]) -> str:
    run, text = match[0], match.string
    digits = sum(character.isdigit() for character in run)
    if run.startswith("+"):
        return hide(run) if digits >= 8 else run
    if not all(map(_BARE.fullmatch, run.split())):
        # People group the digits of few other things.
        return hide(run) if digits >= 9 and not _DATE.search(run) else run
    cues = list(_CUES.finditer(text, max(0, match.start() - _CUE_CHARACTERS), match.start()))
    is_cued = bool(cues) and cues[-1]["phone"] is not None
    is_id = (cues and not is_cued) or text.startswith('":', match.end())
    return _BARE.sub(
        lambda bare: hide(bare[0]) if _is_phone(bare[0], is_cued=is_cued, is_id=bool(is_id)) else bare[0], run
    )


def _is_phone(digits: str, *, is_cued: bool, is_id: bool) -> bool:
    if is_id or _EPOCH.fullmatch(digits) or len(digits) > 15:
        return False
    return is_cued or _is_in_use(digits)


@lru_cache(4096)
def _is_in_use(digits: str) -> bool:
    for written, region in ((f"+{digits}", None), *((digits, region) for region in _REGIONS)):
        with suppress(phonenumbers.NumberParseException):
            if phonenumbers.is_valid_number(phonenumbers.parse(written, region)):
                return True
    return False
