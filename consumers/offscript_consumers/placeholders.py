"""What stands for a masked value: `[email]` in speech, and `[email]#mrkdzqbcfh` in a tool call.

The token is equal for equal values, so that rules can compare what nobody may read.
"""

import hashlib
import re

_KINDS = "email|phone|card|iban|ssn|ip|secret|cut"
PLACEHOLDER = re.compile(rf"\[(?P<kind>{_KINDS})\](?:#(?P<token>[a-z]{{10}}))?")
# No digit and no vowel, so that a token never looks like a number or a word that is masked in turn.
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnqrstxz")


def placeholder(kind: str, value: str, key: bytes | None) -> str:
    """Without a key it has no token."""
    return f"[{kind}]" if key is None else f"[{kind}]#{token(value, key)}"


def token(value: str, key: bytes) -> str:
    data = value.encode(errors="replace")
    return hashlib.blake2b(data, key=key, digest_size=5, person=b"mask").hexdigest().translate(_LETTERS)


def without_tokens(text: str) -> str:
    return PLACEHOLDER.sub(r"[\g<kind>]", text) if "#" in text else text


def lacks_token(text: str) -> bool:
    """Whether it has a masked value that cannot be compared, as a log that was masked upstream does."""
    return any(found["token"] is None for found in PLACEHOLDER.finditer(text))
