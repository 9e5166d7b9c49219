"""The routes, put together."""

from collections import defaultdict
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from prometheus_client import ProcessCollector
from starlette.requests import ClientDisconnect

from offscript.bootstrap import Pipeline
from offscript.pipeline.uptime import RETRY_AFTER_SECONDS
from offscript.web.access import Access, sign_in_routes
from offscript.web.bodies import Lanes
from offscript.web.compare import compare_routes, compare_screen
from offscript.web.drift_screen import DriftScreen
from offscript.web.feedback import feedback_routes, feedback_screen
from offscript.web.guard import guard_routes
from offscript.web.health import health_routes
from offscript.web.incidents import incident_routes, incident_screens
from offscript.web.intake import PATHS, intake_routes
from offscript.web.metering import Metering
from offscript.web.metrics import PipelineCollector
from offscript.web.page import Screen, not_found, page_routes
from offscript.web.queries import query_routes
from offscript.web.references import reference_routes
from offscript.web.rule_metrics import RuleCollector
from offscript.web.rules import rule_routes, rules_screen
from offscript.web.similar import similar_routes
from offscript.web.views import Views
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable


def create_app(pipeline: Pipeline, port: int) -> FastAPI:
    parts, stages = pipeline.parts, pipeline.stages
    database, settings = parts.database, parts.settings
    parts.registry.register(PipelineCollector(database, stages, settings, port))
    parts.registry.register(RuleCollector(parts.rule_versions))
    ProcessCollector(registry=parts.registry)
    # The interactive docs load their scripts from the internet; /openapi.json needs none.
    app = FastAPI(title="Offscript", version=version("offscript"), docs_url=None, redoc_url=None)
    app.include_router(intake_routes(parts.ingest, settings.mapping))
    app.include_router(guard_routes(parts.cache, parts.rules, settings))
    app.include_router(rule_routes(parts.rule_versions))
    app.include_router(compare_routes(database, parts.cache, settings))
    app.include_router(feedback_routes(database, parts.cache, settings))
    app.include_router(incident_routes(parts.incidents))
    app.include_router(query_routes(database, parts.cache))
    app.include_router(reference_routes(database, parts.versions, settings))
    app.include_router(similar_routes(parts.search, settings.mapping))
    app.include_router(health_routes(parts.registry, stages, parts.cache))
    screens: dict[str, Screen] = Views(database, parts.search, settings).screens | {
        **incident_screens(parts.incidents),
        "drift": DriftScreen(database, settings),
        "rules": rules_screen(parts.rule_versions),
        "compare": compare_screen(database, parts.cache, settings),
        "feedback": feedback_screen(database, parts.cache, settings),
    }
    app.include_router(page_routes(screens, settings.grafana_url))
    app.include_router(sign_in_routes(settings.tokens))
    app.add_exception_handler(404, not_found)
    app.add_middleware(Access, tokens=settings.tokens)
    app.add_middleware(Metering, uptime=parts.uptime, registry=parts.registry)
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
