"""The cookie with which a browser stays signed in. Nothing is stored, so every copy honours it."""

import hmac

COOKIE = "offscript_session"
# A browser cannot be told to forget a password that it sends by itself, so the cookie overrules that.
SIGNED_OUT = "signed-out"


def session_of(token: bytes) -> str:
    """Not the token itself, since a cookie also goes to the host's other ports."""
    return hmac.new(token, b"offscript session", "sha256").hexdigest()
