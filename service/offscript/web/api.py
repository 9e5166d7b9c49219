"""The routes that answer in JSON. Each calls one operation, and renders its view."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, Field

from offscript.bootstrap import Parts
from offscript.exports import MEDIA_TYPES, Format
from offscript.operations import reject_groups, training_data
from offscript.references.conditions import Sieve
from offscript.references.distances import Method
from offscript.references.embedding import one_conversation
from offscript.rules.files import MOST_BYTES, as_text
from offscript.store import rejects
from offscript.store.feedback import Mark
from offscript.store.versions import Use
from offscript.views import as_json
from offscript.web.bodies import RequestBody, read_limited
from offscript.web.page import Name
from offscript_consumers.errors import NotFound, Unavailable
from offscript_consumers.sources.reading import Account

# A reference of 10,000 dialogues takes about a fifth of this.
UPLOAD_BYTES = 64 * 1024 * 1024

router = APIRouter(prefix="/v1")


async def _parts(request: Request) -> Any:
    return request.app.state.parts


async def _reference_file(request: Request) -> bytes:
    return await read_limited(request, UPLOAD_BYTES)


async def _rules_file(request: Request) -> str:
    # The limit that is stated to the user is the file's own.
    return as_text(await read_limited(request, 4 * MOST_BYTES), "The upload")


async def _labels(workflow: Name | None = None, agent_version: Name | None = None) -> dict[str, str | None]:
    return {"workflow": workflow, "agent_version": agent_version}


Service = Annotated[Parts, Depends(_parts)]
Labels = Annotated[dict[str, Any], Depends(_labels)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Count = Annotated[int, Query(ge=1, le=1_000)]
Before = Annotated[int | None, Query(ge=0, lt=2**63, description="Only ids below this one: the next page.")]
Number = Annotated[int, Path(ge=0, lt=2**63)]
Time = Annotated[str | None, Query(description="A date and time, an epoch, or an age such as 6h or 7d.")]
Fault = Annotated[
    int | None, Query(ge=0, description="Only this fault, as the incident's changes number it.")
]
Where = Annotated[tuple[Name, ...], Query(description="A condition, such as channel=voice or rating>=4.")]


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


@router.post("/guard")
def guard(
    parts: Service,
    body: RequestBody,
    false_alarm_rate: Annotated[float | None, Query(gt=0, lt=1)] = None,
    workflow: Name | None = None,
) -> Any:
    """Whether and where a conversation so far left its procedure or broke a rule, and what comes next."""
    catalog, settings = parts.catalog, parts.settings
    conversation = one_conversation(body.records(settings.mapping), settings.mapping)
    conversation = replace(conversation, workflow=workflow or conversation.workflow)
    rate = false_alarm_rate or settings.conversation_false_alarm_rate
    try:
        reference = catalog.get(catalog.number_for(conversation))
    except (NotFound, Unavailable):
        if (rules := catalog.rules_for(name := catalog.workflow_of(conversation))) is None:
            raise
        return as_json(replace(rules.guard(conversation), workflow=name))
    if (rules := catalog.rules_for(reference.name)) is None:
        return as_json(reference.guard(conversation, false_alarm_rate=rate))
    return as_json(rules.guard(conversation, reference=reference, false_alarm_rate=rate))


@router.get("/windows")
def windows(
    parts: Service, labels: Labels, shadow: bool = False, limit: Limit = 100, before: Before = None
) -> Any:
    """Closed windows, newest first. With `shadow`, those of candidate references."""
    return {"windows": as_json(parts.monitoring.windows(limit, before, shadow, **labels))}


@router.get("/windows/{window}")
def one_window(parts: Service, window: Number) -> Any:
    return as_json(parts.monitoring.window(window))


@router.get("/incidents")
def incidents(
    parts: Service, labels: Labels, rule: Name | None = None, limit: Limit = 100, before: Before = None
) -> Any:
    """Newest first."""
    return {"incidents": as_json(parts.incidents.latest(limit, before, rule=rule, **labels))}


@router.get("/incidents/{incident}")
def one_incident(parts: Service, incident: Number) -> Any:
    """With where it concentrates."""
    return as_json(parts.incidents.story(incident))


@router.get("/incidents/{incident}/conversations")
def affected_conversations(
    parts: Service,
    incident: Number,
    fault: Fault = None,
    where: Where = (),
    limit: Limit = 100,
    before: Before = None,
) -> Any:
    """Newest first."""
    return as_json(parts.incidents.page(incident, fault, where, limit, before))


@router.get("/incidents/{incident}/export")
def export_affected_conversations(
    parts: Service, incident: Number, fault: Fault = None, where: Where = (), format: Format = "jsonl"
) -> StreamingResponse:
    return _download(parts.incidents.exported(incident, fault, where, format), f"incident-{incident}", format)


@router.get("/conversations/{conversation_id:path}")
def one_conversation_by_id(parts: Service, conversation_id: Name) -> Any:
    """Its masked turns, and its score once it has one."""
    return as_json(parts.conversations.show(conversation_id))


@router.delete("/conversations/{conversation_id:path}")
def delete_conversation(parts: Service, conversation_id: Name) -> Any:
    """Delete every conversation with this id, and drop what is sent under it from now on."""
    return as_json(parts.conversations.delete(conversation_id))


@router.get("/similar")
def similar_to_stored(
    parts: Service, conversation_id: Name, limit: Count = 10, method: Method = "procedural"
) -> Any:
    """The stored conversations, and the reference dialogue, that unfolded like a stored one."""
    return as_json(parts.search.like_stored(conversation_id, limit, method))


@router.post("/similar")
def similar_to_body(
    parts: Service, body: RequestBody, limit: Count = 10, method: Method = "procedural"
) -> Any:
    """The same for the conversation in the body. Stores nothing."""
    mapping = parts.settings.mapping
    return as_json(parts.search.like(one_conversation(body.records(mapping), mapping), limit, method))


@router.get("/compare")
def compare(parts: Service, old: Name, new: Name, workflow: Name | None = None) -> Any:
    """Whether two stored versions of the agent follow the same procedure, and what moved."""
    return as_json(parts.comparisons.compare(workflow, old, new))


@router.get("/rejects")
def latest_rejects(parts: Service, limit: Limit = 100, before: Before = None) -> Any:
    """Records that could not be read, newest first, and their causes."""
    with parts.database.read() as connection:
        found = rejects.latest(connection, limit=limit, before=before)
        return as_json({"rejects": found, "groups": reject_groups.groups(connection)})


@router.delete("/rejects")
def dismiss_group(parts: Service, group: Name) -> Any:
    """Dismiss the rejects that have one cause. Conversations that they held back are judged."""
    return {"dismissed": reject_groups.dismiss(parts.database, group=group)}


@router.delete("/rejects/{reject}")
def dismiss_reject(parts: Service, reject: Number) -> Any:
    return {"dismissed": reject_groups.dismiss(parts.database, [reject])}


@router.get("/rules")
def all_rules(parts: Service) -> Any:
    """How each rule in force fares, and every version of the rules."""
    return as_json(parts.rules.listed())


@router.post("/rules", status_code=201)
def add_rules(parts: Service, file: Annotated[str, Depends(_rules_file)]) -> Any:
    """Put the rules file in the body in force."""
    return as_json(parts.rules.add(file, "The upload", "an upload"))


@router.get("/rules/versions/{version}/file")
def rules_file(parts: Service, version: Number, workflow: Name | None = None) -> PlainTextResponse:
    """The file as it was given. `workflow` is the one that it names, if any."""
    return PlainTextResponse(
        parts.rules.file(workflow, version), headers={"X-Content-Type-Options": "nosniff"}
    )


@router.post("/rules/versions/{version}/activate")
def activate_rules(parts: Service, version: Number, workflow: Name | None = None) -> Any:
    return as_json(parts.rules.activate(workflow, version))


@router.get("/violations")
def violations(
    parts: Service, labels: Labels, rule: Name | None = None, limit: Limit = 100, before: Before = None
) -> Any:
    """The turns that broke a rule, newest first."""
    return {"violations": as_json(parts.rules.violations(limit, before, rule=rule, **labels))}


@router.get("/feedback")
def feedback(parts: Service, workflow: Name | None = None, limit: Limit = 1_000) -> Any:
    """Marked changes, the names of steps, and the `limit` most recently marked conversations."""
    return as_json(parts.feedback.listed(workflow, limit))


@router.get("/feedback/export")
def export_marks(parts: Service, workflow: Name | None = None, format: Format = "jsonl") -> StreamingResponse:
    return _download([parts.feedback.exported(workflow, format)], "marks", format)


@router.put("/feedback/conversations/{conversation_id:path}")
def mark_conversation(parts: Service, conversation_id: Name, marking: Marking) -> Any:
    """Mark the latest conversation with this id."""
    return as_json(parts.feedback.mark_conversation(conversation_id, marking.mark, marking.note))


@router.delete("/feedback/conversations/{conversation_id:path}", status_code=204)
def unmark_conversation(parts: Service, conversation_id: Name) -> None:
    parts.feedback.unmark_conversation(conversation_id)


@router.post("/feedback/changes", status_code=201)
def mark_change(parts: Service, marking: ChangeMarking) -> Any:
    """Mark one of a window's changes. One that is fine stops paging for the workflow."""
    return as_json(parts.feedback.mark_change(marking.window, marking.rank, marking.mark, marking.note))


@router.delete("/feedback/changes/{mark}", status_code=204)
def unmark_change(parts: Service, mark: Number) -> None:
    """A change that was fine pages again."""
    parts.feedback.unmark_change(mark)


@router.post("/feedback/names", status_code=201)
def name_step(parts: Service, naming: Naming) -> Any:
    return as_json(parts.feedback.name_step(naming.workflow, naming.step, naming.name))


@router.delete("/feedback/names/{name}", status_code=204)
def unname_step(parts: Service, name: Number) -> None:
    """Let the step go by its own text again."""
    parts.feedback.unname_step(name)


@router.get("/references")
def references(parts: Service) -> Any:
    """Every version of every reference."""
    return {"references": as_json(parts.versions.listed())}


@router.post("/references", status_code=201)
def add_reference(
    parts: Service, file: Annotated[bytes, Depends(_reference_file)], use: Use | None = None
) -> Any:
    """Add the reference file in the body. A workflow's first version becomes active."""
    return as_json(parts.versions.add(file, "The upload", use, "an upload"))


@router.get("/references/{workflow:path}/versions/{version}")
def one_version(parts: Service, workflow: Name, version: Number) -> Any:
    """With the share of its dialogues that have each step."""
    return as_json(parts.versions.show(workflow, version))


@router.get("/references/{workflow:path}/versions/{version}/file")
def reference_file(parts: Service, workflow: Name, version: Number) -> Response:
    return Response(parts.versions.file(workflow, version), media_type="application/zip")


@router.post("/references/{workflow:path}/versions/{version}/activate")
def activate(parts: Service, workflow: Name, version: Number) -> Any:
    """Make this the version that alerts."""
    return as_json(parts.versions.activate(workflow, version))


@router.post("/references/{workflow:path}/versions/{version}/shadow")
def start_shadow(parts: Service, workflow: Name, version: Number) -> Any:
    """Run this version beside the active one, without alerts."""
    return as_json(parts.versions.shadow(workflow, version))


@router.delete("/references/{workflow:path}/shadow")
def end_shadow(parts: Service, workflow: Name) -> Any:
    return as_json(parts.versions.end_shadow(workflow))


@router.post("/references/{workflow:path}/rollback")
def roll_back(parts: Service, workflow: Name) -> Any:
    """Return to the version that was active before. Each call goes further back."""
    return as_json(parts.versions.roll_back(workflow))


@router.post("/references/{workflow:path}/build", status_code=201)
def build(
    parts: Service,
    workflow: Name,
    source: Literal["stored", "topic"] = "stored",
    since: Time = None,
    until: Time = None,
    agent_version: Name | None = None,
    use: Use | None = None,
    where: Where = (),
) -> Any:
    """Learn a new version from a period that is known to be good."""
    wanted, sieve = training_data.selection(workflow, since, until, agent_version), Sieve(where)
    if source == "topic":
        data = training_data.on_topic(parts.settings, wanted, Account(), parts.database, sieve)
    else:
        data = training_data.stored(parts.database, parts.settings, wanted, sieve)
    data.need_enough()
    origin = training_data.origin(source, wanted, sieve)
    return as_json(data) | as_json(parts.versions.learn(workflow, data.conversations, use, origin))


@router.post("/references/{workflow:path}/accept", status_code=201)
def accept(
    parts: Service,
    workflow: Name,
    response: Response,
    since: Time = None,
    agent_version: Name | None = None,
    dry_run: bool = False,
) -> Any:
    """Make one agent version's new behaviour the active reference, or only say what that would mean."""
    proposal = parts.acceptance.propose(training_data.selection(workflow, since, None, agent_version))
    response.status_code = 200 if dry_run else 201
    return (
        as_json(proposal)
        | {"dry_run": dry_run}
        | ({} if dry_run else as_json(parts.acceptance.accept(proposal)))
    )
