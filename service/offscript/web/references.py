"""Routes that show and change references."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from offscript.operations import acceptance, training_data
from offscript.operations.versions import ReferenceVersions, Use
from offscript.references.conditions import Sieve
from offscript.settings import Settings
from offscript.store.database import Database
from offscript.store.rule_cache import RuleCache
from offscript.web.bodies import read_limited
from offscript.web.parameters import Name, Number, Time
from offscript_consumers.sources.reading import Account

# A reference of 10,000 dialogues takes about a fifth of this.
UPLOAD_BYTES = 64 * 1024 * 1024


async def _upload(request: Request) -> bytes:
    return await read_limited(request, UPLOAD_BYTES)


def reference_routes(database: Database, versions: ReferenceVersions, settings: Settings) -> APIRouter:
    router = APIRouter(prefix="/v1/references")

    @router.get("")
    def get_references() -> dict[str, Any]:
        """Every version of every reference."""
        return {"references": versions.listed()}

    @router.post("", status_code=201)
    def post_reference(file: Annotated[bytes, Depends(_upload)], use: Use | None = None) -> dict[str, Any]:
        """Add the reference file in the body. A workflow's first version becomes active."""
        return versions.add(file, "The upload", use, origin="an upload")

    @router.get("/{workflow:path}/versions/{version}")
    def get_version(workflow: Name, version: Number) -> dict[str, Any]:
        """One version, with the share of its dialogues that have each step."""
        return versions.show(workflow, version)

    @router.get("/{workflow:path}/versions/{version}/file")
    def get_file(workflow: Name, version: Number) -> Response:
        """The reference file."""
        return Response(versions.file(workflow, version), media_type="application/zip")

    @router.post("/{workflow:path}/versions/{version}/activate")
    def activate(workflow: Name, version: Number) -> dict[str, Any]:
        """Make this the version that alerts."""
        return versions.use(workflow, version, "active")

    @router.post("/{workflow:path}/versions/{version}/shadow")
    def shadow(workflow: Name, version: Number) -> dict[str, Any]:
        """Run this version beside the active one, without alerts."""
        return versions.use(workflow, version, "shadow")

    @router.delete("/{workflow:path}/shadow")
    def end_shadow(workflow: Name) -> dict[str, Any]:
        """Stop running the candidate."""
        return versions.end_shadow(workflow)

    @router.post("/{workflow:path}/rollback")
    def roll_back(workflow: Name) -> dict[str, Any]:
        """Return to the version that was active before. Each call goes further back."""
        return versions.roll_back(workflow)

    @router.post("/{workflow:path}/build", status_code=201)
    def build(
        workflow: Name,
        source: Literal["stored", "topic"] = "stored",
        since: Time = None,
        until: Time = None,
        agent_version: Name | None = None,
        use: Use | None = None,
        where: Annotated[
            list[Name] | None, Query(description="Such as outcome=resolved or rating>=4.")
        ] = None,
    ) -> dict[str, Any]:
        """Learn a new version from a period that is known to be good."""
        wanted = training_data.selection(workflow, since, until, agent_version)
        sieve = Sieve(where or ())
        if source == "topic":
            data = training_data.on_topic(settings, wanted, Account(), database, sieve)
        else:
            data = training_data.stored(database, settings, wanted, sieve)
        origin = training_data.origin(source, wanted, sieve)
        data.need_enough()
        return data.as_json() | versions.learn(workflow, data.conversations, use, origin)

    @router.post("/{workflow:path}/accept", status_code=201)
    def accept(
        workflow: Name,
        response: Response,
        since: Time = None,
        agent_version: Name | None = None,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Make one agent version's new behaviour the active reference, or only say what that would mean."""
        wanted = training_data.selection(workflow, since, None, agent_version)
        proposal = acceptance.propose(database, versions, RuleCache(database, settings), settings, wanted)
        shown = proposal.as_json() | {"dry_run": dry_run}
        if dry_run:
            response.status_code = 200
            return shown
        return shown | acceptance.accept(versions, proposal)

    return router
