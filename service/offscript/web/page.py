"""The page. Every view is at / with a query, so that its links also work behind a path prefix."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from pydantic import AfterValidator, BaseModel, Field, ValidationError
from starlette.datastructures import QueryParams

from offscript.display.rendering import static_files
from offscript.web.html import page_answer, wants_page
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable
from offscript_consumers.formats.fields import quoted, storable

Name = Annotated[str, AfterValidator(storable)]
Id = Annotated[int | None, Field(ge=0, lt=2**63)]
NEAR_SHOWN = 20
_OF_ONE_CONVERSATION = ("conversation", "similar")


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
    # An incident's fault, and conditions on metadata, by which its list is narrowed.
    fault: Id = None
    where: list[Name] = []
    # Two agent versions.
    old: Name | None = None
    new: Name | None = None
    # Of rejects.
    group: Name | None = None

    @property
    def labels(self) -> dict[str, str]:
        return self.model_dump(include={"workflow", "agent_version", "rule"}, exclude_none=True)


class NoSuchId(NotFound):
    """With the ids that may have been meant."""

    def __init__(self, problem: str, near: list[str]) -> None:
        super().__init__(problem)
        self.near = near


# Gives the values of the template that has its name.
Screen = Callable[[Choice], dict[str, Any]]


def page_routes(screens: Mapping[str, Screen], grafana_url: str | None) -> APIRouter:
    router, files = APIRouter(include_in_schema=False), static_files()
    shared = {"grafana_url": grafana_url, "plotly_version": files["plotly.min.js"].stat().st_size}

    @router.get("/")
    def get_page(request: Request) -> HTMLResponse:
        frame = {**shared, "can_sign_out": request.state.has_token, "searched": ""}
        try:
            choice = _choice_in(request.query_params)
            name = _screen_of(choice, screens)
            return page_answer(name, 200, view=name, **frame, **screens[name](choice))
        except OffscriptError as error:
            status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, Unavailable) else 400
            near = error.near if isinstance(error, NoSuchId) else []
            frame["searched"] = request.query_params.get("conversation", "")
            values = {"problem": str(error), "near": near[:NEAR_SHOWN], "has_more": len(near) > NEAR_SHOWN}
            return page_answer("problem", status, view="problem", **frame, **values)

    @router.get("/static/{name}")
    def get_static(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        # Plotly's address carries its size, which differs between versions.
        lifetime = "private, max-age=31536000" if name == "plotly.min.js" else "no-cache"
        return FileResponse(files[name], headers={"Cache-Control": lifetime})

    return router


async def not_found(request: Request, error: Exception) -> Response:
    """A page for a browser that has lost its way, and JSON for everything else."""
    path = request.scope["path"]
    if wants_page(request) and not path.startswith("/v1/"):
        return page_answer("lost", 404, root="../" * (path.count("/") - 1) or "./")
    return JSONResponse({"detail": getattr(error, "detail", "Not Found")}, 404)


def _choice_in(query: QueryParams) -> Choice:
    try:
        return Choice.model_validate({**query, "where": query.getlist("where")})
    except ValidationError as error:
        field = str(error.errors()[0]["loc"][0])
        raise OffscriptError(
            f"This address is damaged: its {field} cannot be {quoted(query[field])}. Was it copied exactly?"
        ) from None


def _screen_of(choice: Choice, screens: Mapping[str, Screen]) -> str:
    if choice.view not in screens:
        raise NotFound("There is no such screen.")
    if choice.conversation is not None:
        return "similar" if choice.view == "similar" else "conversation"
    if choice.incident is not None:
        return "incident"
    return choice.view if choice.view not in _OF_ONE_CONVERSATION else "drift"
