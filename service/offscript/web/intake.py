"""Routes that take conversations: ingest and the guard."""

import hashlib
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse

from offscript.pipeline.pipeline import Pipeline
from offscript_consumers import limits
from offscript_consumers.events import digest
from offscript_consumers.records import Position, Record
from offscript_consumers.sources.files import split_body
from offscript_consumers.sources.reading import Account, read_conversations

RETRY_AFTER_SECONDS = 5
REJECTS_SHOWN = 20


async def read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"A request may hold {limits.RECORD_BYTES >> 20} MiB: send it in parts.")
    if int(request.headers.get("content-length", 0)) > limits.RECORD_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.RECORD_BYTES:
            raise too_large
    return bytes(body)


Body = Annotated[bytes, Depends(read_body)]


def intake_routes(pipeline: Pipeline) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/events", status_code=202)
    def post_events(body: Body, idempotency_key: Annotated[str | None, Header()] = None) -> JSONResponse:
        """Store turns or conversations, as JSON or JSON Lines. Answers once they are stored."""
        if pipeline.ingest.is_backed_up():
            headers = {"Retry-After": str(RETRY_AFTER_SECONDS)}
            raise HTTPException(429, "Scoring is behind, and nothing was stored: try again shortly.", headers)
        receipt = pipeline.ingest.take_request(_records(body, idempotency_key))
        answer: dict[str, Any] = {
            **asdict(receipt.filed),
            "skipped": receipt.skipped,
            "rejected": len(receipt.rejects),
            "rejects": [
                {"line": reject.record.position.offset, "reason": reject.reason, "detail": reject.detail}
                for reject in receipt.rejects[:REJECTS_SHOWN]
            ],
        }
        if receipt.skipped or any(asdict(receipt.filed).values()):
            return JSONResponse(answer, 202)
        cause = receipt.rejects[0] if receipt.rejects else "it is empty"
        return JSONResponse({"detail": f"Nothing in the request could be read: {cause}.", **answer}, 400)

    @router.post("/v1/guard")
    def post_guard(
        body: Body, false_alarm_rate: Annotated[float | None, Query(gt=0, lt=1)] = None
    ) -> dict[str, Any]:
        """Whether, and where, a conversation so far has left its procedure. Stores nothing."""
        account = Account()
        conversations = list(read_conversations(_records(body, None), account))
        if account.first_rejects:
            raise HTTPException(400, f"Cannot read the conversation: {account.first_rejects[0]}.")
        if len(conversations) != 1:
            raise HTTPException(400, f"Send one conversation with turns, not {len(conversations)}.")
        active = pipeline.library.active()
        number = pipeline.library.route(conversations[0], active)
        if number is None:
            raise HTTPException(404, f"Set workflow to the name of a reference: {sorted(active)}.")
        reference = pipeline.library.get(number)
        rate = false_alarm_rate or pipeline.settings.conversation_false_alarm_rate
        (score,) = reference.score([replace(conversations[0], finished=False)], false_alarm_rate=rate)
        return {
            "workflow": reference.name,
            "off_track": score.off_track_turn is not None,
            "off_track_turn": score.off_track_turn,
            "surprise": score.surprise,
        }

    return router


def _records(body: bytes, idempotency_key: str | None) -> Iterator[Record]:
    # With the body in the hash, a key that is used again by mistake cannot swallow other events.
    request = (
        digest([idempotency_key, hashlib.sha256(body).hexdigest()]) if idempotency_key else uuid.uuid4().hex
    )
    received_at = time.time()
    for line, value in split_body(body):
        yield Record(value, Position(f"request {request[:8]}", line), f"{request}/{line}", received_at)
