"""The page at /: the latest windows."""

from html import escape

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from offscript.pipeline.pipeline import Pipeline
from offscript.store import reports

COLUMNS = ("id", "workflow", "agent_version", "conversations", "flowkl", "threshold", "status", "alerting")


def page_routes(pipeline: Pipeline) -> APIRouter:
    database = pipeline.database
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    def get_page() -> HTMLResponse:
        with database.read() as connection:
            windows = reports.latest_windows(connection, limit=50)
        rows = [COLUMNS, *([window[column] for column in COLUMNS] for window in windows)]
        table = "".join("<tr>" + "".join(map(_cell, row)) for row in rows)
        return HTMLResponse(
            '<!doctype html><meta charset="utf-8"><meta http-equiv="refresh" content="5">'
            "<title>Offscript</title>"
            f'<body style="font-family:system-ui"><h1>Offscript</h1><table cellpadding="6">{table}</table>'
        )

    return router


def _cell(value: object) -> str:
    return "<td>" + escape(f"{value:.3f}" if isinstance(value, float) else str(value))
