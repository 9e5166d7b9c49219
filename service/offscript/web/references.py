"""Routes that show and change references."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Request, Response

from offscript.pipeline import gathering
from offscript.pipeline.curator import Use
from offscript.pipeline.pipeline import Pipeline
from offscript.store import references
from offscript.web.bodies import read_limited
from offscript.web.parameters import Name, Number, Time
from offscript_consumers.sources.reading import Account

# A reference of 10,000 dialogues takes about a fifth of this.
UPLOAD_BYTES = 64 * 1024 * 1024


async def _upload(request: Request) -> bytes:
    return await read_limited(request, UPLOAD_BYTES)


def reference_routes(pipeline: Pipeline) -> APIRouter:
    router = APIRouter(prefix="/v1/references")
    database, curator, settings = pipeline.database, pipeline.curator, pipeline.settings

    @router.get("")
    def get_references() -> dict[str, Any]:
        """Every version of every reference."""
        with database.read() as connection:
            return {"references": references.describe(connection)}

    @router.post("", status_code=201)
    def post_reference(file: Annotated[bytes, Depends(_upload)], use: Use | None = None) -> dict[str, Any]:
        """Add the reference file in the body. A workflow's first version becomes active."""
        return curator.add(file, "The upload", use, origin="an upload")

    @router.get("/{workflow:path}/versions/{version}")
    def get_version(workflow: Name, version: Number) -> dict[str, Any]:
        """One version, with the share of its dialogues that have each step."""
        return curator.show(workflow, version)

    @router.get("/{workflow:path}/versions/{version}/file")
    def get_file(workflow: Name, version: Number) -> Response:
        """The reference file."""
        with database.read() as connection:
            file = references.file_of(connection, references.find(connection, workflow, version).id)
        return Response(file, media_type="application/zip")

    @router.post("/{workflow:path}/versions/{version}/activate")
    def activate(workflow: Name, version: Number) -> dict[str, Any]:
        """Make this the version that alerts."""
        return curator.use(workflow, version, "active")

    @router.post("/{workflow:path}/versions/{version}/shadow")
    def shadow(workflow: Name, version: Number) -> dict[str, Any]:
        """Run this version beside the active one, without alerts."""
        return curator.use(workflow, version, "shadow")

    @router.delete("/{workflow:path}/shadow")
    def end_shadow(workflow: Name) -> dict[str, Any]:
        """Stop running the candidate."""
        return curator.end_shadow(workflow)

    @router.post("/{workflow:path}/rollback")
    def roll_back(workflow: Name) -> dict[str, Any]:
        """Return to the version that was active before."""
        return curator.roll_back(workflow)

    @router.post("/{workflow:path}/build", status_code=201)
    def build(
        workflow: Name,
        source: Literal["stored", "topic"] = "stored",
        since: Time = None,
        until: Time = None,
        agent_version: Name | None = None,
        use: Use | None = None,
    ) -> dict[str, Any]:
        """Learn a new version from a period that is known to be good."""
        wanted = gathering.selection(workflow, since, until, agent_version)
        if source == "topic":
            found = gathering.on_topic(settings, wanted, Account(), database)
        else:
            found = gathering.stored(database, settings, wanted)
        return curator.learn(workflow, found, use, gathering.origin(source, wanted))

    @router.post("/{workflow:path}/accept", status_code=201)
    def accept(workflow: Name, since: Time = None, agent_version: Name | None = None) -> dict[str, Any]:
        """Make the agent's new behaviour the active reference."""
        wanted = gathering.selection(workflow, since, None, agent_version)
        found = gathering.new_behaviour(database, settings, wanted)
        return curator.learn(workflow, found, "active", gathering.origin("accepted", wanted))

    return router
