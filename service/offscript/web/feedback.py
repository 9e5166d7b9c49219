"""Routes for marks and for the names of steps, and their screen."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from offscript.exports import MEDIA_TYPES, Format
from offscript.operations import feedback_lists
from offscript.operations.feedback import Feedback
from offscript.settings import Settings
from offscript.store import references
from offscript.store.database import Database
from offscript.store.marks import Mark
from offscript.store.reference_cache import ReferenceCache
from offscript.web.page import Choice, Screen
from offscript.web.parameters import Limit, Name, Number

CONVERSATIONS_SHOWN = 200


class Marking(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mark: Mark
    note: str = ""


class ChangeMarking(Marking):
    window: int = Field(ge=0, lt=2**63)
    rank: int = Field(description="The change's place among the window's `changes`, from 1.")


class Naming(BaseModel):
    model_config = ConfigDict(extra="forbid")

    workflow: Name
    step: int | str = Field(description="Its number in the active version, its text, or its present name.")
    name: str


def feedback_routes(database: Database, cache: ReferenceCache, settings: Settings) -> APIRouter:
    router, feedback = APIRouter(prefix="/v1/feedback"), Feedback(database, cache, settings)

    @router.get("")
    def get_feedback(workflow: Name | None = None, limit: Limit = 1_000) -> dict[str, Any]:
        """Marked changes, the names of steps, and the `limit` most recently marked conversations."""
        with database.read() as connection:
            return feedback_lists.listed(connection, workflow, limit)

    @router.get("/export")
    def export(workflow: Name | None = None, format: Format = "jsonl") -> Response:
        """Every mark, as JSON Lines or CSV."""
        with database.read() as connection:
            text = feedback_lists.exported(connection, workflow, format)
        headers = {"Content-Disposition": f'attachment; filename="marks.{format}"'}
        return Response(text, media_type=MEDIA_TYPES[format], headers=headers)

    @router.put("/conversations/{conversation_id:path}")
    def mark_conversation(conversation_id: Name, marking: Marking) -> dict[str, Any]:
        """Mark the latest conversation with this id."""
        return feedback.mark_conversation(conversation_id, marking.mark, marking.note)

    @router.delete("/conversations/{conversation_id:path}", status_code=204)
    def unmark_conversation(conversation_id: Name) -> None:
        """Take its mark back."""
        feedback.unmark_conversation(conversation_id)

    @router.post("/changes", status_code=201)
    def mark_change(marking: ChangeMarking) -> dict[str, Any]:
        """Mark one of a window's changes. One that is fine stops paging for the workflow."""
        return feedback.mark_change(marking.window, marking.rank, marking.mark, marking.note)

    @router.delete("/changes/{mark}", status_code=204)
    def unmark_change(mark: Number) -> None:
        """Take a mark back. A change that was fine pages again."""
        feedback.unmark_change(mark)

    @router.post("/names", status_code=201)
    def name_step(naming: Naming) -> dict[str, Any]:
        """Give a step a name, or another one."""
        return feedback.name_step(naming.workflow, naming.step, naming.name)

    @router.delete("/names/{name}", status_code=204)
    def unname_step(name: Number) -> None:
        """Let the step go by its own text again."""
        feedback.unname_step(name)

    return router


def feedback_screen(database: Database, cache: ReferenceCache, settings: Settings) -> Screen:
    def screen(choice: Choice) -> dict[str, Any]:
        with database.read() as connection:
            found = feedback_lists.listed(connection, choice.workflow, CONVERSATIONS_SHOWN + 1)
            workflows = [choice.workflow] if choice.workflow else sorted(references.in_use(connection).active)
            steps = {workflow: feedback_lists.steps_of(connection, workflow) for workflow in workflows}
        return {**found, "steps": steps, "workflow": choice.workflow, "most_shown": CONVERSATIONS_SHOWN}

    return screen
