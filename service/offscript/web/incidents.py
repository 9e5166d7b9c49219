"""Routes and screens for incidents."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from offscript.exports import MEDIA_TYPES, Format
from offscript.operations.incidents import ENDINGS, Incidents
from offscript.web.page import Choice, Screen
from offscript.web.parameters import Before, Limit, Name, Number
from offscript_consumers.errors import NotFound

Fault = Annotated[
    int | None, Query(ge=0, description="Only this fault, as the incident's changes number it.")
]
Where = Annotated[tuple[Name, ...], Query(description="A condition on metadata, such as channel=voice.")]
ROWS_SHOWN = 50


def incident_routes(incidents: Incidents) -> APIRouter:
    router = APIRouter(prefix="/v1/incidents")

    @router.get("")
    def get_incidents(
        workflow: Name | None = None,
        agent_version: Name | None = None,
        limit: Limit = 100,
        before: Before = None,
    ) -> dict[str, Any]:
        """Newest first."""
        return {"incidents": incidents.latest(limit, before, workflow, agent_version)}

    @router.get("/{incident}")
    def get_incident(incident: Number) -> dict[str, Any]:
        """One incident, and where it concentrates."""
        return incidents.story(incident)

    @router.get("/{incident}/conversations")
    def get_affected(
        incident: Number, fault: Fault = None, where: Where = (), limit: Limit = 100, before: Before = None
    ) -> dict[str, Any]:
        """The affected conversations, newest first."""
        return incidents.page(incident, fault, where, limit, before)

    @router.get("/{incident}/export")
    def export_affected(
        incident: Number, fault: Fault = None, where: Where = (), format: Format = "jsonl"
    ) -> StreamingResponse:
        """All of them, as JSON Lines or CSV."""
        headers = {"Content-Disposition": f'attachment; filename="incident-{incident}.{format}"'}
        lines = incidents.exported(incident, fault, where, format)
        return StreamingResponse(lines, media_type=MEDIA_TYPES[format], headers=headers)

    return router


def incident_screens(incidents: Incidents) -> dict[str, Screen]:
    def listed(choice: Choice) -> dict[str, Any]:
        found = incidents.latest(ROWS_SHOWN + 1, choice.before, choice.workflow, choice.agent_version)
        labels = choice.model_dump(include={"workflow", "agent_version"}, exclude_none=True)
        return {"incidents": found[:ROWS_SHOWN], "has_more": len(found) > ROWS_SHOWN, "labels": labels}

    def one(choice: Choice) -> dict[str, Any]:
        if choice.incident is None:
            raise NotFound("The address names no incident.")
        where = [condition for condition in choice.where if condition.strip()]
        return {
            "incident": (story := incidents.story(choice.incident)),
            "ending": ENDINGS.get(story["ending"]),
            "fault": choice.fault,
            "where": where,
            "is_first_page": choice.before is None,
            **incidents.page(choice.incident, choice.fault, where, ROWS_SHOWN, choice.before),
        }

    return {"incidents": listed, "incident": one}
