"""The guard: a verdict on one conversation so far."""

from dataclasses import asdict, replace
from typing import Annotated, Any

from fastapi import APIRouter, Query

from offscript.references.embedding import one_conversation
from offscript.settings import Settings
from offscript.store.reference_cache import ReferenceCache
from offscript.web.bodies import RequestBody
from offscript.web.parameters import Name


def guard_routes(cache: ReferenceCache, settings: Settings) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/guard")
    def post_guard(
        body: RequestBody,
        false_alarm_rate: Annotated[float | None, Query(gt=0, lt=1)] = None,
        workflow: Name | None = None,
    ) -> dict[str, Any]:
        """Whether and where a conversation so far has left its procedure, and what comes next."""
        conversation = one_conversation(body.records(settings.mapping), settings.mapping)
        conversation = replace(conversation, workflow=workflow or conversation.workflow)
        reference = cache.get(cache.number_for(conversation))
        rate = false_alarm_rate or settings.conversation_false_alarm_rate
        return asdict(reference.guard(conversation, false_alarm_rate=rate))

    return router
