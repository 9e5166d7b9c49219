"""Who may do what, and signing in with a browser. A route that is not named here needs the admin token."""

import base64
import binascii
import hmac
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qs, urlsplit

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from offscript.web import intake
from offscript.web.page import page_answer, wants_page

Tokens = Mapping[str, Sequence[str]]

READERS = {"read", "admin"}
COOKIE = "offscript_session"
# A browser cannot be told to forget a password that it sends by itself, so the cookie overrules that.
SIGNED_OUT = "signed-out"
# Anybody may send the sign-in form.
MOST_FORM_BYTES = 8_192
_PROBES = ("/healthz", "/readyz")
_SIGNING = ("/sign-in", "/sign-out")
_POSTS = {
    **dict.fromkeys(intake.PATHS, ("ingest",)),
    # The agent that sends the logs also asks the guard.
    "/v1/guard": ("ingest", "read"),
    "/v1/similar": ("read",),
}


class Access:
    """Refuses a request before any of its body is read."""

    def __init__(self, app: ASGIApp, tokens: Tokens, public_url: str | None) -> None:
        self._app, self._tokens, self._public_host = app, tokens, urlsplit(public_url or "").netloc
        self._sessions = {name: [_session_of(t.encode()) for t in known] for name, known in tokens.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        path, reads = request.scope["path"], request.method in ("GET", "HEAD")
        # A browser sends its saved password along, and can reach loopback, whichever site asks it to.
        if not reads and _is_from_another_site(request.headers, self._public_host):
            return JSONResponse({"detail": "A page on another site may not send this request."}, 403)
        held, was_given = self._held_by(request) if self._tokens else ({"admin"}, False)
        request.state.may_read, request.state.has_token = bool(held & READERS), was_given
        posted = _POSTS.get(path, ()) if request.method == "POST" else ()
        allowed = (*(("read",) if reads else posted), "admin")
        if held.intersection(allowed) or (reads and path in _PROBES) or path in _SIGNING:
            return None
        if path == "/" and wants_page(request):
            return _sign_in_page(request, held, was_given=was_given)
        needed = f"This needs the {' or '.join(allowed)} token"
        if held:
            return JSONResponse({"detail": f"{needed}."}, 403)
        challenge = _challenge(prompts=COOKIE not in request.cookies)
        return JSONResponse({"detail": f"{needed}, as a bearer token or as the password."}, 401, challenge)

    def _held_by(self, request: Request) -> tuple[set[str], bool]:
        """The request's scopes, and whether it brought a token. Bearer beats cookie, which beats Basic."""
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        session, token = request.cookies.get(COOKIE), value.strip().encode("latin-1")
        if scheme.lower() != "bearer":
            if session is not None:
                return _scopes_of(session.encode(), self._sessions), session != SIGNED_OUT
            token = _password_in(token) if scheme.lower() == "basic" else b""
        return _scopes_of(token, self._tokens), bool(token)


def sign_in_routes(tokens: Tokens) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/sign-in")
    def get_sign_in(request: Request) -> Response:
        """The page itself shows the form."""
        return _to_page(request)

    @router.post("/sign-in")
    async def post_sign_in(request: Request) -> Response:
        form = b""
        async for part in request.stream():
            if len(form := form + part) > MOST_FORM_BYTES:
                form = b""
                break
        token = parse_qs(form.decode(errors="replace")).get("token", [""])[0].strip().encode()
        if tokens and not (held := _scopes_of(token, tokens)) & READERS:
            return _sign_in_page(request, held, was_given=True)
        return _to_page(request, _session_of(token))

    @router.post("/sign-out")
    def post_sign_out(request: Request) -> Response:
        return _to_page(request, SIGNED_OUT)

    return router


def _scopes_of(given: bytes, tokens: Tokens) -> set[str]:
    return {name for name in tokens if any(hmac.compare_digest(given, t.encode()) for t in tokens[name])}


def _session_of(token: bytes) -> str:
    """A hash, since a cookie also goes to the host's other ports. Every copy can check it without state."""
    return hmac.new(token, b"offscript session", "sha256").hexdigest()


def _challenge(*, prompts: bool) -> dict[str, str]:
    """Basic makes a browser prompt for the token, and send it with every part of the page."""
    return {"WWW-Authenticate": ('Basic realm="Offscript", ' if prompts else "") + 'Bearer realm="Offscript"'}


def _sign_in_page(request: Request, held: set[str], *, was_given: bool) -> Response:
    """A form for another token, which leads back to the address that was asked for."""
    values = {"query": request.url.query, "is_for_ingest": bool(held), "was_given": was_given}
    answer = page_answer("sign_in", 403 if held else 401, **values)
    if not held:
        # The browser's prompt would hide the form, so only a first visit gets the prompt.
        answer.headers.update(_challenge(prompts=not was_given and COOKIE not in request.cookies))
    return answer


def _to_page(request: Request, session: str | None = None) -> Response:
    answer = RedirectResponse(f"./?{request.url.query}" if request.url.query else "./", 303)
    if session is not None:
        # Without a path, the cookie holds for this address's folder, whatever prefix a proxy has added.
        is_https = request.headers.get("origin", "").startswith("https:")
        answer.set_cookie(COOKIE, session, path=None, secure=is_https, httponly=True, samesite="lax")
    return answer


def _password_in(credentials: bytes) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except binascii.Error:
        return b""


def _is_from_another_site(headers: Headers, public_host: str) -> bool:
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    # Over plain HTTP a browser sends only its origin, and a proxy may have replaced the host.
    ours = filter(None, (headers.get("host"), headers.get("x-forwarded-host"), public_host))
    return "origin" in headers and headers["origin"].partition("://")[2] not in ours
