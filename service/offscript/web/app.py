"""The routes, put together."""

from collections import defaultdict
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from prometheus_client import ProcessCollector
from starlette.requests import ClientDisconnect

from offscript.bootstrap import Pipeline
from offscript.pipeline.uptime import RETRY_AFTER_SECONDS
from offscript.web import api
from offscript.web.access import Access, sign_in_routes
from offscript.web.bodies import Lanes
from offscript.web.health import health_routes
from offscript.web.intake import PATHS, intake_routes
from offscript.web.metering import Metering
from offscript.web.metrics import PipelineCollector
from offscript.web.page import Screen, not_found, page_routes
from offscript.web.screens import SCREENS
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable


def create_app(pipeline: Pipeline, port: int) -> FastAPI:
    parts, stages, settings = pipeline.parts, pipeline.stages, pipeline.parts.settings
    parts.registry.register(PipelineCollector(pipeline, port))
    ProcessCollector(registry=parts.registry)
    # The interactive docs load their scripts from the internet; /openapi.json needs none.
    app = FastAPI(title="Offscript", version=version("offscript"), docs_url=None, redoc_url=None)
    app.include_router(intake_routes(parts.ingest, settings.mapping))
    app.include_router(api.router)
    app.include_router(health_routes(parts.registry, stages, parts.catalog))
    screens: dict[str, Screen] = {name: partial(screen, parts) for name, screen in SCREENS.items()}
    app.include_router(page_routes(screens, settings.grafana_url))
    app.include_router(sign_in_routes(settings.tokens))
    app.add_exception_handler(404, not_found)
    app.add_middleware(Access, tokens=settings.tokens)
    app.add_middleware(Metering, uptime=parts.uptime, registry=parts.registry)
    app.state.parts = parts
    app.state.lanes = defaultdict(Lanes, {path: Lanes(settings.max_request_mib << 20) for path in PATHS})

    @app.exception_handler(ClientDisconnect)
    def drop(_request: Request, _error: ClientDisconnect) -> JSONResponse:
        return JSONResponse({"detail": "The request was cut off."}, 400)

    @app.exception_handler(OffscriptError)
    def explain(_: Request, error: OffscriptError) -> JSONResponse:
        if isinstance(error, Unavailable):
            return JSONResponse({"detail": str(error)}, 503, {"Retry-After": str(RETRY_AFTER_SECONDS)})
        return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 400)

    return app
