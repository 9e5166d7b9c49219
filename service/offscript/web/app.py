"""The routes, put together."""

from collections import defaultdict
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from offscript.bootstrap import Parts
from offscript.pipeline.upkeep import RETRY_AFTER_SECONDS
from offscript.web.access import Access, sign_in_routes
from offscript.web.api import api_routes
from offscript.web.bodies import Lanes
from offscript.web.intake import PATHS, Metering, intake_routes
from offscript.web.metrics import health_routes
from offscript.web.page import not_found, page_routes, status_of
from offscript_consumers.errors import OffscriptError, Unavailable


def create_app(parts: Parts) -> FastAPI:
    settings = parts.settings
    # The interactive docs load their scripts from the internet; /openapi.json needs none.
    app = FastAPI(title="Offscript", version=version("offscript"), docs_url=None, redoc_url=None)
    app.include_router(intake_routes(parts.ingest, settings.mapping))
    app.include_router(api_routes(parts))
    app.include_router(health_routes(parts))
    app.include_router(page_routes(parts))
    app.include_router(sign_in_routes(settings.tokens))
    app.add_exception_handler(404, not_found)
    app.add_middleware(Access, tokens=settings.tokens, public_url=settings.public_url)
    app.add_middleware(Metering, uptime=parts.uptime, registry=parts.registry)
    app.state.lanes = defaultdict(Lanes, {path: Lanes(settings.max_request_mib << 20) for path in PATHS})

    @app.exception_handler(ClientDisconnect)
    def drop(_request: Request, _error: ClientDisconnect) -> JSONResponse:
        return JSONResponse({"detail": "The request was cut off."}, 400)

    @app.exception_handler(OffscriptError)
    def explain(_: Request, error: OffscriptError) -> JSONResponse:
        headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if isinstance(error, Unavailable) else None
        return JSONResponse({"detail": str(error)}, status_of(error), headers)

    return app
