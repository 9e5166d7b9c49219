"""Routes for procedural search."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from offscript.operations.search import Search
from offscript.references.distances import Method
from offscript.references.embedding import one_conversation
from offscript.web.bodies import RequestBody
from offscript.web.parameters import Name
from offscript_consumers.formats.mapping import LogMapping

Count = Annotated[int, Query(ge=1, le=1_000)]


def similar_routes(search: Search, mapping: LogMapping) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/similar")
    def get_similar(
        conversation_id: Name, limit: Count = 10, method: Method = "procedural"
    ) -> dict[str, Any]:
        """The stored conversations, and the reference dialogue, that unfolded like a stored one."""
        return search.like_stored(conversation_id, limit, method)

    @router.post("/similar")
    def post_similar(body: RequestBody, limit: Count = 10, method: Method = "procedural") -> dict[str, Any]:
        """The same for the conversation in the body. Stores nothing."""
        return search.like(one_conversation(body.records(mapping), mapping), limit, method)

    return router
