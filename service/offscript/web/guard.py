"""The guard: a verdict on one conversation so far."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from offscript.pipeline.pipeline import Pipeline
from offscript.web.bodies import RequestBody
from offscript_consumers.sources.reading import Account, read_conversations


def guard_routes(pipeline: Pipeline) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/guard")
    def post_guard(
        body: RequestBody, false_alarm_rate: Annotated[float | None, Query(gt=0, lt=1)] = None
    ) -> dict[str, Any]:
        """Whether, and where, a conversation so far has left its procedure. Stores nothing."""
        account, dialect = Account(), pipeline.settings.mapping
        conversations = list(read_conversations(body.records(dialect), dialect, account))
        if account.first_rejects:
            raise HTTPException(400, f"Cannot read the conversation: {account.first_rejects[0]}.")
        if len(conversations) != 1:
            raise HTTPException(400, f"Send one conversation with turns, not {len(conversations)}.")
        reference = pipeline.library.get(pipeline.library.number_for(conversations[0]))
        rate = false_alarm_rate or pipeline.settings.conversation_false_alarm_rate
        (score,) = reference.score([replace(conversations[0], finished=False)], false_alarm_rate=rate)
        return {
            "workflow": reference.name,
            "off_track": score.off_track_turn is not None,
            "off_track_turn": score.off_track_turn,
            "surprise": score.surprise,
        }

    return router
