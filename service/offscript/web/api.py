"""The routes that answer in JSON. Each calls one operation, and returns its view."""

import re
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial, wraps
from inspect import Parameter, Signature
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.routing import APIRoute
from pydantic import AfterValidator, BaseModel, Field

from offscript.bootstrap import Parts
from offscript.operations.exports import MEDIA_TYPES, Format
from offscript.operations.learning import Source, selection
from offscript.references.conditions import Sieve
from offscript.references.distances import Method
from offscript.references.embedding import one_conversation
from offscript.store.browsing import Finding, Listing, Selection
from offscript.store.feedback import Mark
from offscript.store.queries import Id
from offscript.store.versions import Use
from offscript.views import as_json, merged
from offscript.web.bodies import Body, RequestBody, RulesFile, read_limited
from offscript.web.page import NO_SNIFFING
from offscript_consumers.conversation import Conversation
from offscript_consumers.formats.values import storable

# A reference of 10,000 dialogues takes about a fifth of this.
UPLOAD_BYTES = 64 * 1024 * 1024
Operation = Callable[..., Any]


class ViewRoute(APIRoute):
    """Answers with the JSON of the view that its function returns."""

    def __init__(self, path: str, endpoint: Operation, **options: Any) -> None:
        super().__init__(path, wraps(endpoint)(lambda **given: as_json(endpoint(**given))), **options)


async def _reference_file(request: Request) -> bytes:
    return await read_limited(request, UPLOAD_BYTES)


Name = Annotated[str, AfterValidator(storable)]
Number = Annotated[int, Path(ge=0, lt=2**63)]
Rate = Annotated[float | None, Query(gt=0, lt=1)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Count = Annotated[int, Query(ge=1, le=1_000)]
Before = Annotated[Id, Query(description="Only ids below this one: the next page.")]
Seen = Annotated[float | None, Query(ge=0, description="Answer 409 unless what is there has this time.")]
Where = Annotated[tuple[Name, ...], Query(description="A condition, such as channel=voice or rating>=4.")]
_TIME = Query(description="A date and time, an epoch, or an age such as 6h or 7d.")
# The type and the default of each value that a query may have. Any other is an optional name.
_QUERY: dict[str, tuple[Any, Any]] = {
    "limit": (Limit, 100),
    "before": (Before, None),
    "seen": (Seen, None),
    "where": (Where, ()),
    "finding": (Finding | None, None),
    **dict.fromkeys(("visit", "incident", "fault"), (Id, None)),
    **dict.fromkeys(("since", "until"), (Annotated[str | None, _TIME], None)),
    **dict.fromkeys(("shadow", "not_judged", "rules"), (bool, False)),
    **dict.fromkeys(("old", "new", "group"), (Name, Parameter.empty)),
}


def _endpoint(address: str, operation: Operation, key: str = "", body: Any = None) -> Operation:
    """Passes the address's values and the body's fields on. In the path, `:path` marks a name."""
    path, *query = re.split("[?&]", address)
    in_path = {name: Name if is_name else Number for name, is_name in re.findall(r"{(\w+)(:path)?}", path)}
    declare = partial(Parameter, kind=Parameter.KEYWORD_ONLY)
    parameters = [declare(name, annotation=kind) for name, kind in (in_path | {"body": body}).items() if kind]
    for name in query:
        kind, default = _QUERY.get(name, (Name | None, None))
        parameters.append(declare(name, annotation=kind, default=default))

    def endpoint(body: Any = (), **given: Any) -> Any:
        result = operation(*map(given.get, in_path), **{name: given[name] for name in query}, **dict(body))
        return {key: result} if key else result

    endpoint.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    endpoint.__name__, endpoint.__doc__ = operation.__name__, operation.__doc__
    return endpoint


Period = Annotated[Selection, Depends(_endpoint("{workflow:path}?since&until&agent_version", selection))]
_until_now = wraps(selection)(partial(selection, until=None))
Since = Annotated[Selection, Depends(_endpoint("{workflow:path}?since&agent_version", _until_now))]
Wanted = Annotated[Listing, Depends(_endpoint("?" + "&".join(own.name for own in fields(Listing)), Listing))]


class Marking(BaseModel, extra="forbid"):
    mark: Mark
    note: str = ""


class ChangeMarking(Marking):
    window: int = Field(ge=0, lt=2**63)
    rank: int = Field(description="The change's place among the window's `changes`, from 1.")


class Naming(BaseModel, extra="forbid"):
    workflow: Name
    step: int | str = Field(description="Its number in the active version, its text, or its present name.")
    name: str


def _download(lines: Any, name: str, form: Format) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{form}"'}
    return StreamingResponse(lines, media_type=MEDIA_TYPES[form], headers=headers)


def api_routes(parts: Parts) -> APIRouter:
    router = APIRouter(prefix="/v1", route_class=ViewRoute)
    for add in (_add_conversations, _add_rules_and_feedback, _add_references):
        add(router, parts)

    def forward(route: str, operation: Operation, key: str = "", status: int = 200, body: Any = None) -> None:
        """For an operation that takes the values of its request, and nothing else. `key` wraps the result."""
        method, address = route.split()
        endpoint = _endpoint(address, operation, key, body)
        router.add_api_route(address.partition("?")[0], endpoint, methods=[method], status_code=status)

    forward("GET /windows?workflow&agent_version&shadow&limit&before", parts.monitoring.windows, "windows")
    forward("GET /windows/{window}", parts.monitoring.window)
    forward("GET /incidents?workflow&agent_version&rule&limit&before", parts.incidents.latest, "incidents")
    forward("GET /incidents/{incident}", parts.incidents.story)
    forward("GET /compare?old&new&workflow&outcome&rules", parts.comparisons.compare)
    forward("GET /conversations/{conversation_id:path}?visit", parts.conversations.show)
    forward("DELETE /conversations/{conversation_id:path}", parts.conversations.delete)
    forward("GET /rejects?limit&before", parts.rejects.listed)
    forward("DELETE /rejects?group", parts.rejects.dismiss, "dismissed")
    forward("GET /rules", parts.rules.listed)
    violations = "GET /violations?workflow&agent_version&rule&not_judged&limit&before"
    forward(violations, parts.rules.violations, "violations")
    forward("GET /references", parts.versions.listed, "references")
    forward("GET /references/{workflow:path}/versions/{version}", parts.versions.show)
    forward("POST /references/{workflow:path}/versions/{version}/activate", parts.versions.activate)
    forward("POST /references/{workflow:path}/versions/{version}/shadow", parts.versions.shadow)
    forward("DELETE /references/{workflow:path}/shadow", parts.versions.end_shadow)
    forward("POST /references/{workflow:path}/rollback", parts.versions.roll_back)
    marked = "/feedback/conversations/{conversation_id:path}?seen&visit"
    forward(f"PUT {marked}", parts.feedback.mark_conversation, body=Marking)
    forward("POST /feedback/changes?seen", parts.feedback.mark_change, status=201, body=ChangeMarking)
    forward("POST /feedback/names?seen", parts.feedback.name_step, status=201, body=Naming)
    undo = partial(forward, status=204)
    undo(f"DELETE {marked}", parts.feedback.unmark_conversation)
    undo("DELETE /feedback/changes/{mark}?seen", parts.feedback.unmark_change)
    undo("DELETE /feedback/names/{name}?seen", parts.feedback.unname_step)
    return router


def _add_conversations(router: APIRouter, parts: Parts) -> None:
    def sent_in(body: Body) -> Conversation:
        return one_conversation(body.records(parts.settings.mapping), parts.settings.mapping)

    @router.post("/guard")
    def guard(body: RequestBody, false_alarm_rate: Rate = None, workflow: Name | None = None) -> Any:
        """Whether and where a conversation so far left its procedure or broke a rule, and what comes next."""
        sent = sent_in(body)
        return parts.conversations.guard(replace(sent, workflow=workflow or sent.workflow), false_alarm_rate)

    @router.get("/similar")
    def similar_to_stored(conversation_id: Name, limit: Count = 10, method: Method = "procedural") -> Any:
        """The stored conversations, and the reference dialogue, that unfolded like a stored one."""
        return parts.search.like_stored(conversation_id, limit, method)

    @router.post("/similar")
    def similar_to_body(body: RequestBody, limit: Count = 10, method: Method = "procedural") -> Any:
        """The same for the conversation in the body. Stores nothing."""
        return parts.search.like(sent_in(body), limit, method)

    @router.get("/conversations")
    @router.get("/incidents/{incident}/conversations")
    def list_conversations(wanted: Wanted, limit: Limit = 100, before: Before = None) -> Any:
        """Newest first."""
        return parts.conversations.page(wanted, limit, before)

    @router.get("/export")
    @router.get("/incidents/{incident}/export")
    def export_conversations(wanted: Wanted, format: Format = "jsonl") -> Response:
        name = "conversations" if wanted.incident is None else f"incident-{wanted.incident}"
        return _download(parts.conversations.exported(wanted, format), name, format)

    @router.delete("/rejects/{reject}")
    def dismiss_reject(reject: Number) -> Any:
        return {"dismissed": parts.rejects.dismiss([reject])}


def _add_rules_and_feedback(router: APIRouter, parts: Parts) -> None:
    @router.post("/rules", status_code=201)
    def add_rules(file: RulesFile, seen: Seen = None) -> Any:
        """Put the rules file in the body in force."""
        return parts.rules.add(file, "The upload", "an upload", seen)

    @router.get("/rules/versions/{version}/file")
    def rules_file(version: Number, workflow: Name | None = None) -> Response:
        """The file as it was given. `workflow` is the one that it names, if any."""
        return PlainTextResponse(parts.rules.file(workflow, version), 200, NO_SNIFFING)

    @router.post("/rules/versions/{version}/activate")
    def activate_rules(version: Number, workflow: Name | None = None) -> Any:
        return parts.rules.activate(workflow, version)

    @router.get("/feedback")
    def feedback(workflow: Name | None = None, limit: Limit = 1_000) -> Any:
        """Marked changes, the names of steps, and the `limit` most recently marked conversations."""
        return parts.feedback.listed(workflow, limit)

    @router.get("/feedback/export")
    def export_marks(workflow: Name | None = None, format: Format = "jsonl") -> Response:
        return _download(parts.feedback.exported(workflow, format), "marks", format)


def _add_references(router: APIRouter, parts: Parts) -> None:
    @router.post("/references", status_code=201)
    def add_reference(file: Annotated[bytes, Depends(_reference_file)], use: Use | None = None) -> Any:
        """Add the reference file in the body. A workflow's first version becomes active."""
        return parts.versions.add(file, "The upload", use, "an upload")

    @router.get("/references/{workflow:path}/versions/{version}/file")
    def reference_file(workflow: Name, version: Number) -> Response:
        return Response(parts.versions.file(workflow, version), media_type="application/zip")

    @router.post("/references/{workflow:path}/build", status_code=201)
    def build(wanted: Period, source: Source = "stored", use: Use | None = None, where: Where = ()) -> Any:
        """Learn a new version from a period that is known to be good."""
        return merged(*parts.learning.build(source, wanted, Sieve(where), use))

    @router.post("/references/{workflow:path}/accept", status_code=201)
    def accept(wanted: Since, response: Response, dry_run: bool = False) -> Any:
        """Make one agent version's new behaviour the active reference, or only say what that would mean."""
        proposal = parts.learning.propose(wanted)
        response.status_code = 200 if dry_run else 201
        return merged(proposal, {"dry_run": dry_run}, None if dry_run else parts.learning.accept(proposal))
