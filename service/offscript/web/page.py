"""The page. Every view is at / with a query, so that its links also work behind a path prefix."""

from importlib.metadata import version as installed_version
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import FileResponse, HTMLResponse

from offscript.display.rendering import render, static_files
from offscript.web.parameters import Name
from offscript.web.views import Views
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable

Id = Annotated[int | None, Query(ge=0, lt=2**63)]
# Even if a transcript's markup got through, it could neither run nor call out.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def page_routes(views: Views, grafana_url: str | None) -> APIRouter:
    router, files = APIRouter(include_in_schema=False), static_files()
    shared = {"grafana_url": grafana_url, "plotly_version": installed_version("plotly")}

    @router.get("/")
    def get_page(
        view: Literal["drift", "references", "rejects", "similar"] = "drift",
        workflow: Name | None = None,
        agent_version: Name | None = None,
        conversation: Name | None = None,
        window: Id = None,
        version: Id = None,
        before: Id = None,
    ) -> HTMLResponse:
        def chosen() -> tuple[str, dict[str, Any]]:
            if conversation is not None and view == "similar":
                return "similar", views.similar(conversation)
            if conversation is not None:
                return "conversation", views.conversation(conversation.strip())
            if view == "references":
                return view, views.references(workflow, version)
            if view == "rejects":
                return view, views.rejects(before)
            return "drift", views.drift(workflow, agent_version, window)

        try:
            (template, values), status = chosen(), 200
        except OffscriptError as error:
            template, values = "problem", {"problem": str(error)}
            status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, Unavailable) else 400
        return HTMLResponse(render(f"{template}.html", view=template, **shared, **values), status, _HEADERS)

    @router.get("/static/{name}")
    def get_static(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        # Plotly's address carries its version.
        lifetime = "private, max-age=31536000" if name == "plotly.min.js" else "no-cache"
        return FileResponse(files[name], headers={"Cache-Control": lifetime})

    return router
