"""The page. Every view is at / with a query, so that its links also work behind a path prefix."""

from dataclasses import replace
from typing import Any, get_args

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams

from offscript.bootstrap import Parts
from offscript.display import charts
from offscript.display.graph import draw
from offscript.display.rendering import render, static_files
from offscript.notation import natural, trace_link
from offscript.references.building import FEWEST_DIALOGUES
from offscript.store import browsing
from offscript.store.browsing import Finding, Listing
from offscript.store.feedback import Unseen
from offscript.store.queries import Id
from offscript.views import as_json
from offscript.web.bodies import RulesFile
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable
from offscript_consumers.formats.values import quoted, storable

Values = dict[str, Any]
ROWS_SHOWN, FEW_SHOWN, MARKS_SHOWN = 50, 10, 200
NO_SNIFFING = {"X-Content-Type-Options": "nosniff"}
_PLOTLY = "plotly.min.js"
# Even if a transcript's markup got through, it could neither run nor call out.
_SOURCES = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:"
_POLICY = f"{_SOURCES}; base-uri 'none'; form-action 'self'"
_HEADERS = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-store", **NO_SNIFFING}


class Choice(Listing):
    """What the address asks for. Each screen reads the part that concerns it."""

    view: str = "drift"
    conversation: str | None = None
    # Which of the conversations with that id, if not the latest.
    visit: Id = None
    window: Id = None
    version: Id = None
    before: Id = None
    # Two agent versions, and the field that says how their conversations ended.
    old: str | None = None
    new: str | None = None
    outcome: str | None = None
    # Of rejects.
    group: str | None = None


def page_routes(parts: Parts) -> APIRouter:
    router, files = APIRouter(include_in_schema=False), static_files()
    shared = {"settings": parts.settings, "plotly_version": files[_PLOTLY].stat().st_size}

    @router.get("/")
    def get_page(request: Request) -> HTMLResponse:
        choice, problem = Choice(), None
        try:
            name = _screen_of(choice := _choice_in(request.query_params))
            values = _SCREENS[name](parts, choice)
        except OffscriptError as error:
            name, values, problem = "problem", {}, error
            if isinstance(error, NotFound) and choice.conversation and choice.visit is None:
                name, choice = "conversations", Choice(id_contains=choice.conversation)
                values = conversations(parts, choice)
        frame = {"view": name, "choice": choice, "problem": problem, "can_sign_out": request.state.has_token}
        return page_answer(name, status_of(problem) if problem else 200, **shared | frame | values)

    @router.post("/preview")
    def post_preview(file: RulesFile) -> HTMLResponse:
        draft = parts.catalog.parse(file, "The draft")
        return page_answer("preview", 200, workflow=draft.workflow, **vars(parts.rules.preview(draft)))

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
    # A form sends its empty fields too.
    given = QueryParams([(name, storable(value)) for name, value in query.multi_items() if value.strip()])
    try:
        return TypeAdapter(Choice).validate_python({**given, "where": given.getlist("where")})
    except ValidationError as error:
        field = str(error.errors()[0]["loc"][0])
        damage = f"its {field} cannot be {quoted(query[field])}"
        raise OffscriptError(f"This address is damaged: {damage}. Was it copied exactly?") from None


def _screen_of(choice: Choice) -> str:
    if choice.view not in _SCREENS:
        raise NotFound("There is no such screen.")
    if choice.conversation is not None:
        return "similar" if choice.view == "similar" else "conversation"
    if choice.incident is not None:
        return "incident"
    if choice.view == "rules" and choice.rule:
        return "conversations"
    return "drift" if choice.view in ("conversation", "similar", "incident") else choice.view


# Each screen gives the values for the template of its name.


def drift(parts: Parts, choice: Choice) -> Values:
    view = parts.overviews.show(choice.workflow, choice.agent_version, choice.window)
    timeline = drawing = None
    if (history := view.history) is not None and history.windows:
        chosen = history.window.id if history.window else None
        timeline = charts.timeline(as_json(history.windows), chosen, as_json(history.tried))
        drawing = history.flow and draw(*history.flow)
    limits = {"MOST_UNMATCHED": browsing.MOST_UNMATCHED, "FEWEST_DIALOGUES": FEWEST_DIALOGUES}
    return vars(view) | limits | {"timeline": timeline, "drawing": drawing}


def incidents(parts: Parts, choice: Choice) -> Values:
    labels = {name: own for name in ("workflow", "agent_version", "rule") if (own := getattr(choice, name))}
    found = parts.incidents.latest(ROWS_SHOWN + 1, choice.before, **labels)
    ongoing, known = parts.incidents.ongoing()
    ongoing = [one for one in ongoing if labels.items() <= vars(one).items() and choice.before is None]
    return _paged(found) | {"ongoing": ongoing, "labels": labels, "known": known}


def incident(parts: Parts, choice: Choice) -> Values:
    return vars(parts.incidents.story(choice.incident or 0)) | _listed(parts, choice)


def conversations(parts: Parts, choice: Choice) -> Values:
    findings = [kind for kinds in get_args(Finding) for kind in get_args(kinds)]
    offered = {"stored": parts.comparisons.versions(), "findings": findings}
    return offered | {"states": parts.rules.listed().rules} | _listed(parts, choice)


def _listed(parts: Parts, choice: Choice) -> Values:
    """A mistake in a filter is shown beside the form, where it can be corrected."""
    wanted, values, page, mistake = Listing.of(choice), [], None, None
    try:
        values = parts.conversations.common_values(wanted)
        # A bare value, such as "voice", stands for the commonest field that has it.
        meant = {written.partition("=")[2].casefold(): written for written, _ in reversed(values)}
        wanted = replace(wanted, where=[meant.get(one.strip().casefold(), one) for one in wanted.where])
        page = parts.conversations.page(wanted, ROWS_SHOWN, choice.before)
    except OffscriptError as error:
        if status_of(error) != 400:
            raise
        # The hint about quotes is for the commands.
        mistake = str(error).partition(" In a shell")[0]
    return {"filters": vars(wanted), "values": values, "page": page, "mistake": mistake}


def conversation(parts: Parts, choice: Choice) -> Values:
    found = parts.conversations.show(name := (choice.conversation or "").strip(), choice.visit)
    visits, evidence = parts.conversations.visits(name), dict(parts.conversations.evidence(found))
    trace_url = trace_link(parts.settings.trace_url, as_json(found))
    return {"shown": found, "visits": visits, "evidence": evidence, "trace_url": trace_url}


def similar(parts: Parts, choice: Choice) -> Values:
    name = choice.conversation or ""
    return {"found": parts.search.like_stored(name, FEW_SHOWN, "procedural", choice.visit)}


def rules(parts: Parts, choice: Choice) -> Values:
    latest = parts.conversations.page(Listing(finding="broken_rule"), FEW_SHOWN)
    return vars(parts.rules.listed()) | {"page": latest}


def editor(parts: Parts, choice: Choice) -> Values:
    workflow, every = choice.workflow or "", parts.rules.listed().versions
    active = next((one for one in every if one.active and one.workflow == workflow), None)
    file = active and parts.rules.file(workflow, active.version)
    start = parts.rules.file(workflow, choice.version) if choice.version else file
    return {"active": active, "file": file, "start": start}


def references(parts: Parts, choice: Choice) -> Values:
    every = sorted(parts.versions.listed(), key=lambda version: natural(version.workflow))
    workflow = choice.workflow or next((version.workflow for version in every if version.active), None)
    shown = None if workflow is None else parts.versions.find(workflow, choice.version)
    return {"versions": every, "shown": shown, "drawing": shown and draw(*parts.overviews.flow_of(shown))}


def feedback(parts: Parts, choice: Choice) -> Values:
    workflows = [choice.workflow] if choice.workflow else sorted(parts.catalog.refresh().active)
    steps = {workflow: parts.feedback.steps(workflow) for workflow in workflows}
    view = parts.feedback.listed(choice.workflow, MARKS_SHOWN + 1)
    return vars(view) | {"steps": steps, "most_shown": MARKS_SHOWN}


def compare(parts: Parts, choice: Choice) -> Values:
    values: Values = {"stored": parts.comparisons.versions(), "result": None, "waits": False}
    try:
        if choice.old and choice.new:
            chosen = choice.workflow, choice.old, choice.new, choice.outcome
            values["result"] = parts.comparisons.compare(*chosen, rules=True)
    except OffscriptError as error:
        # Shown beside the form, where the choice can be corrected.
        values |= {"problem": error, "waits": isinstance(error, Unavailable)}
    return values


def rejects(parts: Parts, choice: Choice) -> Values:
    view = parts.rejects.listed(ROWS_SHOWN + 1 if choice.group else 0, choice.before, choice.group)
    return vars(view) | (_paged(view.rejects) if choice.group else {"rows": None})


def _paged(rows: list[Any]) -> Values:
    return {"rows": rows[:ROWS_SHOWN], "has_more": len(rows) > ROWS_SHOWN}


_LISTS = incidents, conversations, similar, rules, references, feedback, rejects
_SCREENS = {screen.__name__: screen for screen in (drift, incident, conversation, editor, compare, *_LISTS)}
