"""Routes that take logs. Each answers only once they are stored."""

import re
from dataclasses import asdict, fields, replace
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from offscript.pipeline.ingest import Ingest
from offscript.pipeline.uptime import RETRY_AFTER_SECONDS, Uptime
from offscript.store.inbox import Filed
from offscript.web.bodies import RequestBody
from offscript_consumers.formats.mapping import LogMapping

PATHS = ("/v1/events", "/v1/traces", "/v1/logs")
REJECTS_SHOWN = 20
_EMPTY = re.compile(rb"\A(?:\s*\{\s*\}\s*|\n\x00)\Z")


class Refusals:
    """Sees every answer to a request that sends logs, whichever layer gives it."""

    def __init__(self, app: ASGIApp, uptime: Uptime) -> None:
        self._app, self._uptime = app, uptime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watched(message: Message) -> None:
            if message.get("status") in (429, 503):
                self._uptime.refuse()
            await send(message)

        is_intake = scope.get("method") == "POST" and scope["path"] in PATHS
        await self._app(scope, receive, watched if is_intake else send)


def intake_routes(ingest: Ingest, mapping: LogMapping) -> APIRouter:
    def push_back() -> None:
        if ingest.is_backed_up():
            headers = {"Retry-After": str(RETRY_AFTER_SECONDS)}
            raise HTTPException(429, "Scoring is behind, and nothing was stored: try again shortly.", headers)

    router = APIRouter(prefix="/v1", dependencies=[Depends(push_back)])

    @router.post("/events", status_code=202)
    def post_events(body: RequestBody) -> JSONResponse:
        """Store records in any format. With an Idempotency-Key header, a request is safe to retry."""
        receipts = ingest.take_request(body.records(mapping))
        rejects = [reject for receipt in receipts for reject in receipt.rejects]
        counts = {f.name: sum(getattr(receipt.filed, f.name) for receipt in receipts) for f in fields(Filed)}
        counts["skipped"] = sum(receipt.skipped for receipt in receipts)
        answer: dict[str, Any] = {
            **counts,
            "rejected": len(rejects),
            "rejects": [
                {"line": reject.record.position.offset, "reason": reject.reason, "detail": reject.detail}
                for reject in rejects[:REJECTS_SHOWN]
            ],
        }
        if any(counts.values()):
            return JSONResponse(answer, 202)
        cause = rejects[0] if rejects else "it is empty"
        return JSONResponse({"detail": f"Nothing in the request could be read: {cause}.", **answer}, 400)

    def take_otlp(body: RequestBody, request: Request, answer: Any, rejected_field: str) -> Response:
        # An export of nothing is a success.
        (receipt,) = ingest.take_request([replace(body.as_record(), value=_EMPTY.sub(b"", body.data))])
        if receipt.rejects:
            if not receipt.skipped and not any(asdict(receipt.filed).values()):
                raise HTTPException(
                    400, f"Nothing in the request could be read: {receipt.rejects[0].detail}."
                )
            setattr(answer.partial_success, rejected_field, len(receipt.rejects))
            answer.partial_success.error_message = receipt.rejects[0].detail
        if "json" in request.headers.get("content-type", ""):
            return Response(MessageToJson(answer), media_type="application/json")
        return Response(answer.SerializeToString(), media_type="application/x-protobuf")

    @router.post("/traces")
    def post_traces(body: RequestBody, request: Request) -> Response:
        """OTLP over HTTP, in protobuf or JSON."""
        return take_otlp(body, request, ExportTraceServiceResponse(), "rejected_spans")

    @router.post("/logs")
    def post_logs(body: RequestBody, request: Request) -> Response:
        """OTLP over HTTP, in protobuf or JSON."""
        return take_otlp(body, request, ExportLogsServiceResponse(), "rejected_log_records")

    return router
