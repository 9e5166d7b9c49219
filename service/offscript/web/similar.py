"""Routes for procedural search."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from offscript.pipeline.pipeline import Pipeline
from offscript.references.distances import Method
from offscript.references.embedding import one_conversation
from offscript.web.bodies import RequestBody
from offscript.web.parameters import Name

Count = Annotated[int, Query(ge=1, le=1_000)]


def similar_routes(pipeline: Pipeline) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/similar")
    def get_similar(
        conversation_id: Name, limit: Count = 10, method: Method = "procedural"
    ) -> dict[str, Any]:
        """The stored conversations, and the reference dialogue, that unfolded like a stored one."""
        return pipeline.search.like_stored(conversation_id, limit, method)

    @router.post("/similar")
    def post_similar(body: RequestBody, limit: Count = 10, method: Method = "procedural") -> dict[str, Any]:
        """The same for the conversation in the body. Stores nothing."""
        dialect = pipeline.settings.mapping
        return pipeline.search.like(one_conversation(body.records(dialect), dialect), limit, method)

    return router
