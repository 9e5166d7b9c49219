"""How long requests take."""

import time

from prometheus_client import CollectorRegistry, Histogram
from starlette.types import ASGIApp, Receive, Scope, Send


def request_durations(registry: CollectorRegistry) -> Histogram:
    return Histogram(
        "offscript_request_duration_seconds",
        "The time to answer an HTTP request.",
        ["route"],
        buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30),
        registry=registry,
    )


class Timing:
    def __init__(self, app: ASGIApp, durations: Histogram) -> None:
        self._app, self._durations = app, durations

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        await self._app(scope, receive, send)
        # The route's pattern, never the path, which may hold a conversation's id.
        if (route := getattr(scope.get("route"), "path_format", None)) is not None:
            self._durations.labels(route).observe(time.perf_counter() - started)
