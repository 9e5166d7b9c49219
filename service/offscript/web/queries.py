"""Routes that read what is stored."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from offscript.store import references, rejects, reports
from offscript.store.database import Database
from offscript_consumers.formats.fields import storable

Limit = Annotated[int, Query(ge=1, le=10_000)]
Before = Annotated[int | None, Query(ge=0, lt=2**63, description="Only ids below this one: the next page.")]


def query_routes(database: Database) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/windows")
    def get_windows(
        workflow: str | None = None,
        agent_version: str | None = None,
        limit: Limit = 100,
        before: Before = None,
    ) -> dict[str, Any]:
        """Closed windows, newest first."""
        with database.read() as connection:
            found = reports.latest_windows(
                connection,
                limit=limit,
                before=before,
                workflow=workflow and storable(workflow),
                agent_version=agent_version and storable(agent_version),
            )
        return {"windows": found}

    @router.get("/conversations/{conversation_id:path}")
    def get_conversation(conversation_id: str) -> dict[str, Any]:
        """A conversation's masked turns, and its score once it has one."""
        with database.read() as connection:
            found = reports.conversation(connection, storable(conversation_id))
        if found is None:
            raise HTTPException(404, "No conversation has this id.")
        return found

    @router.get("/references")
    def get_references() -> dict[str, Any]:
        """Every version of every reference."""
        with database.read() as connection:
            return {"references": references.describe(connection)}

    @router.get("/rejects")
    def get_rejects(limit: Limit = 100, before: Before = None) -> dict[str, Any]:
        """Records that could not be read, newest first."""
        with database.read() as connection:
            return {"rejects": rejects.latest(connection, limit=limit, before=before)}

    return router
