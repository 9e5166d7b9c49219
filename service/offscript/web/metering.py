"""The outermost middleware, which sees every answer, whichever layer gives it."""

import time

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from offscript.pipeline.uptime import Uptime
from offscript.web.intake import OTLP, PATHS, otlp_refusal

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metering:
    """Times requests, counts refused logs, and gives refusals on the OTLP routes their form."""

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
                await otlp_refusal(Request(scope), refusal, message["body"])(scope, receive, send)

        # Starlette answers a bug with 500 outside all middleware.
        with self._refused.labels(500).count_exceptions():
            await self._app(scope, receive, watched)
