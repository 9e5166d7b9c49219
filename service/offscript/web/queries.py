"""Routes for windows, conversations and rejects."""

from typing import Any

from fastapi import APIRouter

from offscript.operations import deletion, reject_groups
from offscript.store import rejects, reports
from offscript.store.database import Database
from offscript.store.reference_cache import ReferenceCache
from offscript.web.parameters import Before, Limit, Name, Number


def query_routes(database: Database, cache: ReferenceCache) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/windows")
    def get_windows(
        workflow: Name | None = None,
        agent_version: Name | None = None,
        shadow: bool = False,
        limit: Limit = 100,
        before: Before = None,
    ) -> dict[str, Any]:
        """Closed windows, newest first. With `shadow`, those of candidate references."""
        with database.read() as connection:
            found = reports.latest_windows(
                connection,
                limit=limit,
                before=before,
                workflow=workflow,
                agent_version=agent_version,
                shadow=shadow,
            )
        return {"windows": found}

    @router.get("/windows/{window}")
    def get_window(window: Number) -> dict[str, Any]:
        """One window."""
        with database.read() as connection:
            return reports.window(connection, window)

    @router.get("/conversations/{conversation_id:path}")
    def get_conversation(conversation_id: Name) -> dict[str, Any]:
        """A conversation's masked turns, and its score once it has one."""
        with database.read() as connection:
            return reports.conversation(connection, conversation_id)

    @router.delete("/conversations/{conversation_id:path}")
    def delete_conversation(conversation_id: Name) -> dict[str, Any]:
        """Delete every conversation with this id, and drop what is sent under it from now on."""
        return deletion.delete_conversation(database, cache, conversation_id)

    @router.get("/rejects")
    def get_rejects(limit: Limit = 100, before: Before = None) -> dict[str, Any]:
        """Records that could not be read, newest first, and their causes."""
        with database.read() as connection:
            found = rejects.latest(connection, limit=limit, before=before)
            return {"rejects": found, "groups": reject_groups.groups(connection)}

    @router.delete("/rejects")
    def delete_reject_group(group: Name) -> dict[str, int]:
        """Dismiss the rejects that have one cause. Conversations that they held back are judged."""
        return {"dismissed": reject_groups.dismiss(database, group=group)}

    @router.delete("/rejects/{reject}")
    def delete_reject(reject: Number) -> dict[str, int]:
        """Dismiss one reject."""
        return {"dismissed": reject_groups.dismiss(database, [reject])}

    return router
