"""The routes that answer in JSON. Each calls one operation, and returns its view."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from inspect import Parameter, Signature
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field

from offscript.bootstrap import Parts
from offscript.operations.exports import MEDIA_TYPES, Format
from offscript.operations.incidents import Listing
from offscript.operations.learning import Source, selection
from offscript.references.conditions import Sieve
from offscript.references.distances import Method
from offscript.references.embedding import one_conversation
from offscript.rules.parsing import MOST_BYTES, as_text
from offscript.store.browsing import Selection
from offscript.store.feedback import Mark
from offscript.store.versions import Use
from offscript.views import as_json, merged
from offscript.web.bodies import Body, RequestBody, read_limited
from offscript.web.page import NO_SNIFFING, Name
from offscript_consumers.conversation import Conversation

# A reference of 10,000 dialogues takes about a fifth of this.
UPLOAD_BYTES = 64 * 1024 * 1024
Operation = Callable[..., Any]


class ViewRoute(APIRoute):
    """Answers with the JSON of the view that its function returns."""

    def __init__(self, path: str, endpoint: Operation, **options: Any) -> None:
        super().__init__(path, wraps(endpoint)(lambda **given: as_json(endpoint(**given))), **options)


async def _reference_file(request: Request) -> bytes:
    return await read_limited(request, UPLOAD_BYTES)


async def _rules_file(request: Request) -> str:
    # The limit that is stated to the user is the file's own.
    return as_text(await read_limited(request, 4 * MOST_BYTES), "The upload")


Rate = Annotated[float | None, Query(gt=0, lt=1)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Count = Annotated[int, Query(ge=1, le=1_000)]
Before = Annotated[int | None, Query(ge=0, lt=2**63, description="Only ids below this one: the next page.")]
Visit = Annotated[int | None, Query(ge=0, lt=2**63, description="The `id` of its row in an incident.")]
Number = Annotated[int, Path(ge=0, lt=2**63)]
Time = Annotated[str | None, Query(description="A date and time, an epoch, or an age such as 6h or 7d.")]
Fault = Annotated[int | None, Query(ge=0, description="Only this fault, as the incident numbers them.")]
Shadow = Annotated[bool, Query(description="The windows of candidate references instead.")]
Seen = Annotated[float | None, Query(ge=0, description="Answer 409 unless what is there has this time.")]
Where = Annotated[tuple[Name, ...], Query(description="A condition, such as channel=voice or rating>=4.")]
# The type and the default of each value that a forwarded route's query may have.
_QUERY = {
    "limit": (Limit, 100),
    "before": (Before, None),
    "visit": (Visit, None),
    "shadow": (Shadow, False),
    **dict.fromkeys(("not_judged", "rules"), (bool, False)),
    "seen": (Seen, None),
    **dict.fromkeys(("workflow", "agent_version", "rule", "outcome"), (Name | None, None)),
    **dict.fromkeys(("old", "new", "group"), (Name, Parameter.empty)),
}


async def _listing(incident: Number, fault: Fault = None, where: Where = ()) -> Listing:
    return Listing(incident, fault, where)


def _period(workflow: Name, since: Time = None, until: Time = None, agent_version: Name | None = None) -> Any:
    return selection(workflow, since, until, agent_version)


Wanted = Annotated[Listing, Depends(_listing)]
Period = Annotated[Selection, Depends(_period)]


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
    for add in (_add_conversations, _add_rules, _add_feedback, _add_references):
        add(router, parts)
    # These operations take the values in their route's path and query, and nothing else.
    forward = partial(_forward, router)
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
    undo = partial(forward, status=204)
    undo("DELETE /feedback/conversations/{conversation_id:path}?seen", parts.feedback.unmark_conversation)
    undo("DELETE /feedback/changes/{mark}?seen", parts.feedback.unmark_change)
    undo("DELETE /feedback/names/{name}?seen", parts.feedback.unname_step)
    return router


def _forward(router: APIRouter, route: str, operation: Operation, key: str = "", status: int = 200) -> None:
    """In the path, a value marked `:path` is a name, and any other is a number. `key` wraps the result."""
    method, path, *query = re.split("[ ?&]", route)
    in_path = {name: Name if is_name else Number for name, is_name in re.findall(r"{(\w+)(:path)?}", path)}
    declare = partial(Parameter, kind=Parameter.KEYWORD_ONLY)
    parameters = [declare(name, annotation=kind) for name, kind in in_path.items()]
    parameters += [declare(name, annotation=_QUERY[name][0], default=_QUERY[name][1]) for name in query]

    def endpoint(**given: Any) -> Any:
        result = operation(*map(given.get, in_path), **{name: given[name] for name in query})
        return {key: result} if key else result

    endpoint.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    endpoint.__name__, endpoint.__doc__ = operation.__name__, operation.__doc__
    router.add_api_route(path, endpoint, methods=[method], status_code=status)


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

    @router.get("/incidents/{incident}/conversations")
    def affected_conversations(wanted: Wanted, limit: Limit = 100, before: Before = None) -> Any:
        """Newest first."""
        return parts.incidents.page(wanted, limit, before)

    @router.get("/incidents/{incident}/export")
    def export_affected_conversations(wanted: Wanted, format: Format = "jsonl") -> Response:
        return _download(parts.incidents.exported(wanted, format), f"incident-{wanted.incident}", format)

    @router.delete("/rejects/{reject}")
    def dismiss_reject(reject: Number) -> Any:
        return {"dismissed": parts.rejects.dismiss([reject])}


def _add_rules(router: APIRouter, parts: Parts) -> None:
    @router.post("/rules", status_code=201)
    def add_rules(file: Annotated[str, Depends(_rules_file)]) -> Any:
        """Put the rules file in the body in force."""
        return parts.rules.add(file, "The upload", "an upload")

    @router.get("/rules/versions/{version}/file")
    def rules_file(version: Number, workflow: Name | None = None) -> Response:
        """The file as it was given. `workflow` is the one that it names, if any."""
        return PlainTextResponse(parts.rules.file(workflow, version), 200, NO_SNIFFING)

    @router.post("/rules/versions/{version}/activate")
    def activate_rules(version: Number, workflow: Name | None = None) -> Any:
        return parts.rules.activate(workflow, version)


def _add_feedback(router: APIRouter, parts: Parts) -> None:
    @router.get("/feedback")
    def feedback(workflow: Name | None = None, limit: Limit = 1_000) -> Any:
        """Marked changes, the names of steps, and the `limit` most recently marked conversations."""
        return parts.feedback.listed(workflow, limit)

    @router.get("/feedback/export")
    def export_marks(workflow: Name | None = None, format: Format = "jsonl") -> Response:
        return _download(parts.feedback.exported(workflow, format), "marks", format)

    @router.put("/feedback/conversations/{conversation_id:path}")
    def mark_conversation(conversation_id: Name, marking: Marking, seen: Seen = None) -> Any:
        """Mark the latest conversation with this id."""
        return parts.feedback.mark_conversation(conversation_id, marking.mark, marking.note, seen)

    @router.post("/feedback/changes", status_code=201)
    def mark_change(marking: ChangeMarking, seen: Seen = None) -> Any:
        """Mark one of a window's changes. A change that is fine stops paging for the workflow."""
        return parts.feedback.mark_change(marking.window, marking.rank, marking.mark, marking.note, seen)

    @router.post("/feedback/names", status_code=201)
    def name_step(naming: Naming, seen: Seen = None) -> Any:
        return parts.feedback.name_step(naming.workflow, naming.step, naming.name, seen)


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
    def accept(
        workflow: Name,
        response: Response,
        since: Time = None,
        agent_version: Name | None = None,
        dry_run: bool = False,
    ) -> Any:
        """Make one agent version's new behaviour the active reference, or only say what that would mean."""
        proposal = parts.learning.propose(selection(workflow, since, None, agent_version))
        response.status_code = 200 if dry_run else 201
        return merged(proposal, {"dry_run": dry_run}, None if dry_run else parts.learning.accept(proposal))
