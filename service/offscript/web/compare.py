"""The route and the screen that compare two versions of the agent."""

import threading
from typing import Any

from fastapi import APIRouter

from offscript.operations.stored_comparison import compare_stored, stored_versions
from offscript.settings import Settings
from offscript.store.database import Database
from offscript.store.reference_cache import ReferenceCache
from offscript.web.page import Choice, Screen
from offscript.web.parameters import Name
from offscript_consumers.errors import OffscriptError, Unavailable

# A comparison embeds both versions again. Several at once would starve the scoring, and the other routes.
_comparing = threading.Lock()


def compare_routes(database: Database, cache: ReferenceCache, settings: Settings) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/compare")
    def get_compare(old: Name, new: Name, workflow: Name | None = None) -> dict[str, Any]:
        """Whether two stored versions of the agent follow the same procedure, and what moved."""
        return _alone(database, cache, settings, workflow, old, new)

    return router


def compare_screen(database: Database, cache: ReferenceCache, settings: Settings) -> Screen:
    def screen(choice: Choice) -> dict[str, Any]:
        stored, result, problem = stored_versions(database), None, None
        if choice.old is not None and choice.new is not None:
            try:
                result = _alone(database, cache, settings, choice.workflow, choice.old, choice.new)
            except OffscriptError as error:
                # Beside the form, in which it is put right.
                problem = str(error)
        return {
            "stored": stored,
            "choice": choice,
            "result": result,
            "problem": problem,
            "keeps_text": settings.keep_text,
        }

    return screen


def _alone(
    database: Database, cache: ReferenceCache, settings: Settings, workflow: str | None, old: str, new: str
) -> dict[str, Any]:
    if not _comparing.acquire(timeout=5):
        raise Unavailable("Another comparison is running: try again when it has ended.")
    try:
        return compare_stored(database, cache, settings, workflow, old, new)
    finally:
        _comparing.release()
