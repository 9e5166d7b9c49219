"""Who may do what. A route that is not named here needs the admin token."""

import base64
import binascii
import hmac
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from offscript.web.html import page_answer, wants_page
from offscript.web.sessions import COOKIE, SIGNED_OUT, session_of

READERS = {"read", "admin"}
_PROBES = ("/healthz", "/readyz")
_SIGNING = ("/sign-in", "/sign-out")
# Basic makes a browser ask for the token, and send it with every part of the page.
_BASIC_OR_BEARER = {"WWW-Authenticate": 'Basic realm="Offscript", Bearer realm="Offscript"'}
_BEARER = {"WWW-Authenticate": 'Bearer realm="Offscript"'}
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
        self._sessions = {name: [session_of(one.encode()) for one in own] for name, own in tokens.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        request, reads = Request(scope), scope["method"] in ("GET", "HEAD")
        # A browser sends its saved password along, and can reach loopback, whichever site asks it to.
        if not reads and _is_from_another_site(request.headers):
            return _refused(403, "A page on another site may not send this request.")
        held, was_given = self._held_by(request) if self._tokens else ({"admin"}, False)
        scope.setdefault("state", {}).update(may_read=bool(held & READERS), has_token=was_given)
        if (reads and scope["path"] in _PROBES) or scope["path"] in _SIGNING:
            return None
        posted = _POSTS.get(scope["path"], ()) if scope["method"] == "POST" else ()
        allowed = (*(("read",) if reads else posted), "admin")
        if held.intersection(allowed):
            return None
        if scope["path"] == "/" and wants_page(request):
            return refusal_page(request, held, was_given=was_given)
        needed = f"This needs the {' or '.join(allowed)} token"
        if held:
            return _refused(403, f"{needed}.")
        challenge = _BEARER if COOKIE in request.cookies else _BASIC_OR_BEARER
        return _refused(401, f"{needed}, as a bearer token or as the password.", challenge)

    def _held_by(self, request: Request) -> tuple[set[str], bool]:
        """Its scopes, and whether it brought any token. A bearer token comes first, and a password last."""
        session = request.cookies.get(COOKIE)
        if session is None or request.headers.get("authorization", "").lower().startswith("bearer "):
            token = _token_in(request.headers)
            return scopes_of(token, self._tokens), bool(token)
        return scopes_of(session.encode(), self._sessions), session != SIGNED_OUT


def scopes_of(given: bytes, tokens: Mapping[str, Sequence[str]]) -> set[str]:
    return {
        name for name, own in tokens.items() if any(hmac.compare_digest(given, one.encode()) for one in own)
    }


def refusal_page(request: Request, held: set[str], *, was_given: bool) -> Response:
    """With a form for another token, which leads back to the address that was asked for."""
    values = {"query": request.url.query, "is_for_ingest": bool(held), "was_given": was_given}
    answer = page_answer("sign_in", 403 if held else 401, **values)
    if not held:
        # The browser's own prompt would hide the page, so only a first visit gets it.
        is_first = not was_given and COOKIE not in request.cookies
        answer.headers.update(_BASIC_OR_BEARER if is_first else _BEARER)
    return answer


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
