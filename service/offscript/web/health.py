"""Routes for Prometheus and for probes."""

from collections.abc import Collection, Sequence

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from offscript.pipeline.stage import Stage
from offscript.store.catalog import Catalog
from offscript_consumers.errors import Unavailable


def health_routes(registry: CollectorRegistry, stages: Sequence[Stage], cache: Catalog) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.get("/healthz")
    async def get_health(request: Request) -> JSONResponse:
        """503 if a stage is dead or stuck, so that a restart would help."""
        return _answer({stage.name: stage.failure for stage in stages}, request)

    @router.get("/readyz")
    def get_readiness(request: Request) -> JSONResponse:
        """503 also while the database is away. Without the broker, the page and the guard still work."""
        problems = {stage.name: stage.problem for stage in stages}
        tolerated = {stage.name for stage in stages if stage.name == "ingest" and stage.failure is None}
        try:
            cache.refresh()
        except Unavailable as error:
            problems["database"] = str(error)
        return _answer(problems, request, tolerated)

    return router


def _answer(checks: dict[str, str | None], request: Request, tolerated: Collection[str] = ()) -> JSONResponse:
    """Probes need no token, so a problem's text, which may name hosts, goes only to readers."""
    problems = {
        name: problem if request.state.may_read else "See the log."
        for name, problem in checks.items()
        if problem is not None
    }
    is_ok = all(name in tolerated for name in problems)
    return JSONResponse({"ok": is_ok, "problems": problems}, 200 if is_ok else 503)
