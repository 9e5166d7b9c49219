"""Answers for a browser."""

from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse

from offscript.display.rendering import render

# Even if a transcript's markup got through, it could neither run nor call out.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def wants_page(request: Request) -> bool:
    return request.method == "GET" and "text/html" in request.headers.get("accept", "")


def page_answer(template: str, status: int, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(render(f"{template}.html", **values), status, _HEADERS)
