"""Routes that take logs, which answer only once the logs are stored, and the meter of every request."""

import json
import re
import time
from dataclasses import replace
from typing import get_args

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from offscript.pipeline.ingest import Ingest
from offscript.pipeline.upkeep import RETRY_AFTER_SECONDS, Uptime
from offscript.store.conversations import Fate
from offscript.web.bodies import RequestBody
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.payloads import in_parts

# Each OTLP route's answer, and the field of its partial success that counts rejects.
OTLP = {
    "/v1/traces": (traces.ExportTraceServiceResponse, "rejected_spans"),
    "/v1/logs": (ExportLogsServiceResponse, "rejected_log_records"),
}
PATHS = ("/v1/events", *OTLP)
REJECTS_SHOWN = 20
_EMPTY = re.compile(rb"\A(?:\s*\{\s*\}\s*|\n\x00)\Z")
# gRPC's UNAUTHENTICATED, PERMISSION_DENIED, RESOURCE_EXHAUSTED and UNAVAILABLE, by HTTP status.
_RPC_CODES = {401: 16, 403: 7, 413: 8, 503: 14}
_INVALID_ARGUMENT = 3
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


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
        counts = {fate: sum(receipt.counts[fate] for receipt in receipts) for fate in get_args(Fate)}
        shown = [
            {"line": reject.record.position.offset, "reason": reject.reason, "detail": reject.detail}
            for reject in rejects[:REJECTS_SHOWN]
        ]
        answer = {**counts, "rejected": len(rejects), "rejects": shown}
        if any(counts.values()):
            return JSONResponse(answer, 202)
        cause = rejects[0] if rejects else "it is empty"
        return JSONResponse({"detail": f"Nothing in the request could be read: {cause}.", **answer}, 400)

    @router.post("/logs", name="post_logs")
    @router.post("/traces", name="post_traces")
    def post_otlp(body: RequestBody, request: Request) -> Response:
        """OTLP over HTTP, in protobuf or JSON."""
        new_answer, rejected_field = OTLP[request.scope["path"]]
        answer = new_answer()
        # An export of nothing is a success.
        receipts = ingest.take_request(in_parts(replace(body.whole, value=_EMPTY.sub(b"", body.whole.value))))
        if rejects := [reject for receipt in receipts for reject in receipt.rejects]:
            if not any(receipt.counts.total() for receipt in receipts):
                raise HTTPException(400, f"Nothing in the request could be read: {rejects[0].detail}.")
            setattr(answer.partial_success, rejected_field, len(rejects))
            answer.partial_success.error_message = rejects[0].detail
        if "json" in request.headers.get("content-type", ""):
            return Response(MessageToJson(answer), media_type="application/json")
        return Response(answer.SerializeToString(), media_type="application/x-protobuf")

    return router


def _otlp_refusal(request: Request, start: Message, body: bytes) -> Response:
    """A JSON refusal, rewritten as the google.rpc.Status that OTLP specifies."""
    # Every SDK retries a 503, and some drop the batch on a 429.
    status = 503 if start["status"] == 429 else start["status"]
    code, detail = _RPC_CODES.get(status, _INVALID_ARGUMENT), json.loads(body)["detail"]
    headers = {name: value for name, value in Headers(scope=start).items() if not name.startswith("content-")}
    if "json" in request.headers.get("content-type", ""):
        # Programs may read `detail`, as on every other route.
        return JSONResponse({"code": code, "message": detail, "detail": detail}, status, headers)
    # On the wire this message equals a Status: an integer in field 1, and a string in field 2.
    message = traces.ExportTracePartialSuccess(rejected_spans=code, error_message=detail)
    return Response(message.SerializeToString(), status, headers, "application/x-protobuf")


class Metering:
    """The outermost middleware. Times requests, counts refused logs, and gives OTLP refusals their form."""

    def __init__(self, app: ASGIApp, uptime: Uptime, registry: CollectorRegistry) -> None:
        self._app, self._uptime = app, uptime
        name, meaning = "offscript_request_duration_seconds", "The time to answer an HTTP request."
        self._durations = Histogram(name, meaning, ["route"], buckets=_BUCKETS, registry=registry)
        meaning = "Requests with logs that were refused, by their HTTP status."
        self._refused = Counter("offscript_requests_refused", meaning, ["status"], registry=registry)
        # A series that starts at zero lets increase() see the first refusal.
        for status in (400, 401, 403, 408, 413, 415, 429, 500, 503):
            self._refused.labels(status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, has_logs = time.perf_counter(), scope.get("method") == "POST" and scope["path"] in PATHS
        await (self._take_logs if has_logs else self._app)(scope, receive, send)
        # The route's pattern, never the path, which may hold a conversation's id.
        if (route := getattr(scope.get("route"), "path_format", None)) is not None:
            self._durations.labels(route).observe(time.perf_counter() - started)

    async def _take_logs(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal: Message = {}

        async def watched(message: Message) -> None:
            if (status := message.get("status", 0)) >= 400:
                self._refused.labels(status).inc()
                refusal.update(message)
            if status in (429, 503):
                self._uptime.refuse()
            if not refusal or scope["path"] not in OTLP:
                await send(message)
            elif "body" in message:
                await _otlp_refusal(Request(scope), refusal, message["body"])(scope, receive, send)

        # Starlette answers a bug with 500 outside all middleware.
        with self._refused.labels(500).count_exceptions():
            await self._app(scope, receive, watched)
