"""Enter a token in a browser, and sign out."""

from collections.abc import Mapping, Sequence
from urllib.parse import parse_qs

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response

from offscript.web.access import READERS, refusal_page, scopes_of
from offscript.web.sessions import COOKIE, SIGNED_OUT, session_of

# Anybody may send the form.
MOST_FORM_BYTES = 8_192


def sign_in_routes(tokens: Mapping[str, Sequence[str]]) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/sign-in")
    def get_sign_in(request: Request) -> Response:
        """The form is at the address that was asked for."""
        return _to_page(request)

    @router.post("/sign-in")
    async def post_sign_in(request: Request) -> Response:
        token = await _token_from(request)
        if tokens and not (held := scopes_of(token, tokens)) & READERS:
            return refusal_page(request, held, was_given=True)
        return _to_page(request, session_of(token))

    @router.post("/sign-out")
    def post_sign_out(request: Request) -> Response:
        return _to_page(request, SIGNED_OUT)

    return router


async def _token_from(request: Request) -> bytes:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > MOST_FORM_BYTES:
            return b""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0].strip().encode()


def _to_page(request: Request, session: str | None = None) -> Response:
    query = request.url.query
    answer = RedirectResponse(f"./?{query}" if query else "./", 303)
    if session is not None:
        # Without a path it holds for this address's folder, whatever prefix a proxy has put before it.
        is_https = request.headers.get("origin", "").startswith("https:")
        answer.set_cookie(COOKIE, session, path=None, secure=is_https, httponly=True, samesite="lax")
    return answer
