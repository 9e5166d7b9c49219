"""Who may do what. A route that is not named here needs the admin token."""

import base64
import binascii
import hmac
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

_PROBES = ("/healthz", "/readyz")
_POSTS = {
    "/v1/events": ("ingest",),
    "/v1/traces": ("ingest",),
    "/v1/logs": ("ingest",),
    # The agent that sends the logs is the one that asks.
    "/v1/guard": ("ingest", "read"),
    "/v1/similar": ("read",),
}


class Access:
    """Answers before any of a request's body is read."""

    def __init__(self, app: ASGIApp, tokens: Mapping[str, Sequence[str]]) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, reads = Headers(scope=scope), scope["method"] in ("GET", "HEAD")
        # A browser sends its saved password along, and can reach loopback, whichever site asks it to.
        if not reads and _is_from_another_site(headers):
            return _refused(403, "A page on another site may not send this request.")
        held = self._scopes_of(_token_in(headers)) if self._tokens else {"admin"}
        scope.setdefault("state", {})["may_read"] = bool(held & {"read", "admin"})
        if reads and scope["path"] in _PROBES:
            return None
        posted = _POSTS.get(scope["path"], ()) if scope["method"] == "POST" else ()
        allowed = (*(("read",) if reads else posted), "admin")
        if held.intersection(allowed):
            return None
        needed = f"This needs the {' or '.join(allowed)} token"
        if held:
            return _refused(403, f"{needed}.")
        # Basic makes a browser ask for the token, and send it with every part of the page.
        challenge = {"WWW-Authenticate": 'Basic realm="Offscript", Bearer realm="Offscript"'}
        return _refused(401, f"{needed}, as a bearer token or as the password.", challenge)

    def _scopes_of(self, given: bytes) -> set[str]:
        return {
            name
            for name, tokens in self._tokens.items()
            if any(hmac.compare_digest(given, token.encode()) for token in tokens)
        }


def _token_in(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    given = value.strip().encode("latin-1")
    if scheme.lower() != "basic":
        return given if scheme.lower() == "bearer" else b""
    try:
        return base64.b64decode(given).partition(b":")[2]
    except binascii.Error:
        return b""


def _is_from_another_site(headers: Headers) -> bool:
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    try:
        return "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host")
    except ValueError:
        return True


def _refused(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)
