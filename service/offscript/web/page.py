"""The page. Every view is at / with a query, so that its links also work behind a path prefix."""

from collections.abc import Callable, Mapping
from importlib.metadata import version as installed_version
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import BaseModel, Field

from offscript.display.rendering import render, static_files
from offscript.web.parameters import Name
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable

Id = Annotated[int | None, Field(ge=0, lt=2**63)]
_OF_ONE_CONVERSATION = ("conversation", "similar")
# Even if a transcript's markup got through, it could neither run nor call out.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Choice(BaseModel):
    """What the address asks for. Each screen reads the part that concerns it."""

    view: str = "drift"
    workflow: Name | None = None
    agent_version: Name | None = None
    conversation: Name | None = None
    window: Id = None
    version: Id = None
    before: Id = None
    rule: Name | None = None
    incident: Id = None
    # The words of a fault, and metadata as KEY=VALUE, by which a list is narrowed.
    fault: Name | None = None
    where: list[Name] = []
    # Two agent versions.
    old: Name | None = None
    new: Name | None = None


# Gives the values of the template that has its name.
Screen = Callable[[Choice], dict[str, Any]]


def page_routes(screens: Mapping[str, Screen], grafana_url: str | None) -> APIRouter:
    router, files = APIRouter(include_in_schema=False), static_files()
    shared = {"grafana_url": grafana_url, "plotly_version": installed_version("plotly")}

    @router.get("/")
    def get_page(choice: Annotated[Choice, Query()]) -> HTMLResponse:
        def chosen() -> tuple[str, dict[str, Any]]:
            if choice.view not in screens:
                raise NotFound("There is no such screen.")
            name = choice.view if choice.view not in _OF_ONE_CONVERSATION else "drift"
            if choice.incident is not None:
                name = "incident"
            if choice.conversation is not None:
                name = "similar" if choice.view == "similar" else "conversation"
            return name, screens[name](choice)

        try:
            (template, values), status = chosen(), 200
        except OffscriptError as error:
            template, values = "problem", {"problem": str(error)}
            status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, Unavailable) else 400
        return HTMLResponse(render(f"{template}.html", view=template, **shared, **values), status, _HEADERS)

    @router.get("/static/{name}")
    def get_static(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        # Plotly's address carries its version.
        lifetime = "private, max-age=31536000" if name == "plotly.min.js" else "no-cache"
        return FileResponse(files[name], headers={"Cache-Control": lifetime})

    return router
