"""The page. Every view is at / with a query, so that its links also work behind a path prefix."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from pydantic import AfterValidator, BaseModel, Field, ValidationError
from starlette.datastructures import QueryParams

from offscript.bootstrap import Parts
from offscript.display import charts
from offscript.display.graph import draw
from offscript.display.rendering import render, static_files
from offscript.notation import lasting, natural, trace_link
from offscript.operations.incidents import Listing
from offscript.store.feedback import Unseen
from offscript.views import as_json
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable
from offscript_consumers.formats.values import quoted, storable

Name = Annotated[str, AfterValidator(storable)]
Id = Annotated[int | None, Field(ge=0, lt=2**63)]
Values = dict[str, Any]
ROWS_SHOWN, SIMILAR_SHOWN, MARKS_SHOWN, NEAR_SHOWN = 50, 10, 200, 20
NO_SNIFFING = {"X-Content-Type-Options": "nosniff"}
_PLOTLY = "plotly.min.js"
# Even if a transcript's markup got through, it could neither run nor call out.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-store", **NO_SNIFFING}


class Choice(BaseModel):
    """What the address asks for. Each screen reads the part that concerns it."""

    view: str = "drift"
    workflow: Name | None = None
    agent_version: Name | None = None
    conversation: Name | None = None
    # Which of the conversations with that id, if not the latest.
    visit: Id = None
    window: Id = None
    version: Id = None
    before: Id = None
    rule: Name | None = None
    not_judged: bool = False
    incident: Id = None
    # An incident's fault, and conditions on metadata, by which its list is narrowed.
    fault: Id = None
    where: list[Name] = []
    # Two agent versions, and the field that says how their conversations ended.
    old: Name | None = None
    new: Name | None = None
    outcome: Name | None = None
    # Of rejects.
    group: Name | None = None

    @property
    def labels(self) -> dict[str, str]:
        return self.model_dump(include={"workflow", "agent_version", "rule"}, exclude_none=True)


def page_routes(parts: Parts) -> APIRouter:
    router, files = APIRouter(include_in_schema=False), static_files()
    shared = {"grafana_url": parts.settings.grafana_url, "plotly_version": files[_PLOTLY].stat().st_size}

    @router.get("/")
    def get_page(request: Request) -> HTMLResponse:
        frame = {**shared, "can_sign_out": request.state.has_token, "searched": ""}
        try:
            choice = _choice_in(request.query_params)
            name = _screen_of(choice)
            return page_answer(name, 200, view=name, **frame, **_SCREENS[name](parts, choice))
        except OffscriptError as error:
            frame["searched"] = searched = request.query_params.get("conversation", "")
            part = storable(searched).strip() if isinstance(error, NotFound) else ""
            near = parts.conversations.ids_containing(part, NEAR_SHOWN + 1) if part else []
            values = {"problem": str(error), "near": near[:NEAR_SHOWN], "has_more": len(near) > NEAR_SHOWN}
            return page_answer("problem", status_of(error), view="problem", **frame, **values)

    @router.get("/static/{name}")
    def get_static(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        # Plotly's address carries its size, which differs between versions.
        lifetime = "private, max-age=31536000" if name == _PLOTLY else "no-cache"
        return FileResponse(files[name], headers={"Cache-Control": lifetime})

    return router


def wants_page(request: Request) -> bool:
    return request.method == "GET" and "text/html" in request.headers.get("accept", "")


def page_answer(template: str, status: int, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(render(f"{template}.html", **values), status, _HEADERS)


def status_of(error: OffscriptError) -> int:
    statuses = {NotFound: 404, Unseen: 409, Unavailable: 503}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), 400)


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


def _screen_of(choice: Choice) -> str:
    if choice.view not in _SCREENS:
        raise NotFound("There is no such screen.")
    if choice.conversation is not None:
        return "similar" if choice.view == "similar" else "conversation"
    if choice.incident is not None:
        return "incident"
    return "drift" if choice.view in ("conversation", "similar") else choice.view


# Each screen gives the values for the template of its name.


def drift(parts: Parts, choice: Choice) -> Values:
    view = parts.overviews.show(choice.workflow or None, choice.agent_version or None, choice.window)
    timeline = drawing = None
    if (history := view.history) is not None and history.windows:
        chosen = history.detail.window.id if history.detail else None
        timeline = charts.timeline(as_json(history.windows), chosen, as_json(history.tried))
        drawing = history.detail and history.detail.flow and draw(*history.detail.flow)
    shown = {"timeline": timeline, "drawing": drawing, "is_window_chosen": choice.window is not None}
    return vars(view) | shown | {"settings": parts.settings, "lasting": lasting}


def incidents(parts: Parts, choice: Choice) -> Values:
    found = parts.incidents.latest(ROWS_SHOWN + 1, choice.before, **choice.labels)
    return _paged(found) | {"labels": choice.labels}


def incident(parts: Parts, choice: Choice) -> Values:
    if choice.incident is None:
        raise NotFound("The address names no incident.")
    wanted = Listing(choice.incident, choice.fault, [one for one in choice.where if one.strip()])
    story = parts.incidents.story(choice.incident)
    page = parts.incidents.page(wanted, ROWS_SHOWN, choice.before)
    return vars(wanted) | vars(story) | vars(page) | {"is_first_page": choice.before is None}


def conversation(parts: Parts, choice: Choice) -> Values:
    found = parts.conversations.show(name := (choice.conversation or "").strip(), choice.visit)
    trace_url = trace_link(parts.settings.trace_url, as_json(found))
    return {"shown": found, "visits": parts.conversations.visits(name), "trace_url": trace_url}


def similar(parts: Parts, choice: Choice) -> Values:
    name = choice.conversation or ""
    found = parts.search.like_stored(name, SIMILAR_SHOWN, "procedural", choice.visit)
    return {"name": name, "visit": choice.visit, "found": found}


def rules(parts: Parts, choice: Choice) -> Values:
    view, listing = parts.rules.listed(), {"labels": choice.labels, "not_judged": choice.not_judged}
    found = parts.rules.violations(ROWS_SHOWN + 1, choice.before, choice.not_judged, **choice.labels)
    states = sorted(view.rules, key=lambda state: (not state.alerting, -state.broken))
    return _paged(found) | {"states": states, "versions": view.versions, **listing}


def references(parts: Parts, choice: Choice) -> Values:
    every = sorted(parts.versions.listed(), key=lambda version: natural(version.workflow))
    workflow = choice.workflow or next((version.workflow for version in every if version.active), None)
    shown = None if workflow is None else parts.versions.find(workflow, choice.version)
    return {"versions": every, "shown": shown, "drawing": shown and draw(*parts.overviews.flow_of(shown))}


def feedback(parts: Parts, choice: Choice) -> Values:
    workflows = [choice.workflow] if choice.workflow else sorted(parts.catalog.refresh().active)
    steps = {workflow: parts.feedback.steps(workflow) for workflow in workflows}
    view = parts.feedback.listed(choice.workflow, MARKS_SHOWN + 1)
    return vars(view) | {"steps": steps, "workflow": choice.workflow, "most_shown": MARKS_SHOWN}


def compare(parts: Parts, choice: Choice) -> Values:
    result = problem = None
    if choice.old is not None and choice.new is not None:
        try:
            chosen = choice.workflow, choice.old, choice.new, choice.outcome
            result = parts.comparisons.compare(*chosen, rules=True)
        except OffscriptError as error:
            # Shown beside the form, where the choice can be corrected.
            problem = error
    form = {"stored": parts.comparisons.versions(), "choice": choice, "keeps_text": parts.settings.keep_text}
    return form | {"result": result, "problem": problem, "waits": isinstance(problem, Unavailable)}


def rejects(parts: Parts, choice: Choice) -> Values:
    view = parts.rejects.listed(ROWS_SHOWN + 1 if choice.group else 0, choice.before, choice.group)
    return vars(view) | (_paged(view.rejects) if choice.group else {"rows": None})


def _paged(rows: list[Any]) -> Values:
    return {"rows": rows[:ROWS_SHOWN], "has_more": len(rows) > ROWS_SHOWN}


_EVERY = drift, incidents, incident, conversation, similar, rules, references, feedback, compare, rejects
_SCREENS = {screen.__name__: screen for screen in _EVERY}
