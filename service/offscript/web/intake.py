"""Routes that take logs. Each answers only once they are stored."""

import re
from dataclasses import asdict, fields, replace
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client import CollectorRegistry, Counter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from offscript.pipeline.ingest import Ingest
from offscript.pipeline.uptime import RETRY_AFTER_SECONDS, Uptime
from offscript.store.conversations import Filed
from offscript.web.bodies import RequestBody
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.otel.batches import in_parts

PATHS = ("/v1/events", "/v1/traces", "/v1/logs")
REJECTS_SHOWN = 20
_EMPTY = re.compile(rb"\A(?:\s*\{\s*\}\s*|\n\x00)\Z")


class Refusals:
    """Sees every answer to a request that sends logs, whichever layer gives it."""

    def __init__(self, app: ASGIApp, uptime: Uptime, registry: CollectorRegistry) -> None:
        self._app, self._uptime = app, uptime
        meaning = "Requests with logs that were refused, by their HTTP status."
        self._refused = Counter("offscript_requests_refused", meaning, ["status"], registry=registry)
        # A series that starts at zero lets increase() see the first refusal.
        for status in (400, 401, 403, 408, 413, 415, 429, 500, 503):
            self._refused.labels(status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in PATHS:
            await self._app(scope, receive, send)
            return

        async def watched(message: Message) -> None:
            if (status := message.get("status", 0)) >= 400:
                self._refused.labels(status).inc()
            if status in (429, 503):
                self._uptime.refuse()
            await send(message)

        # An outer layer answers a bug with 500.
        with self._refused.labels(500).count_exceptions():
            await self._app(scope, receive, watched)


def intake_routes(ingest: Ingest, mapping: LogMapping) -> APIRouter:
    def push_back() -> None:
        if ingest.is_backed_up():
            headers = {"Retry-After": str(RETRY_AFTER_SECONDS)}
            raise HTTPException(429, "Scoring is behind, and nothing was stored: try again shortly.", headers)

    router = APIRouter(prefix="/v1", dependencies=[Depends(push_back)])

    @router.post("/events", status_code=202)
    def post_events(body: RequestBody) -> JSONResponse:
        """Store records in any format. With an Idempotency-Key header, a request is safe to retry."""
        receipts = ingest.take_log(body.records(mapping))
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
        receipts = ingest.take_request(in_parts(replace(body.as_record(), value=_EMPTY.sub(b"", body.data))))
        if rejects := [reject for receipt in receipts for reject in receipt.rejects]:
            if not any(receipt.skipped or any(asdict(receipt.filed).values()) for receipt in receipts):
                raise HTTPException(400, f"Nothing in the request could be read: {rejects[0].detail}.")
            setattr(answer.partial_success, rejected_field, len(rejects))
            answer.partial_success.error_message = rejects[0].detail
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
