"""Compare two versions of the agent whose conversations are in the database."""

from typing import Any

from offscript.encoding.loading import load_encoder
from offscript.operations.comparison import MOST_CONVERSATIONS, Version, compare_versions
from offscript.settings import Settings
from offscript.store import agent_versions, references
from offscript.store.database import Database
from offscript.store.reference_cache import ReferenceCache
from offscript_consumers.errors import NotFound, OffscriptError


def stored_versions(database: Database) -> dict[str, list[str]]:
    with database.read() as connection:
        return agent_versions.by_workflow(connection)


def compare_stored(
    database: Database, cache: ReferenceCache, settings: Settings, workflow: str | None, old: str, new: str
) -> dict[str, Any]:
    """Without a workflow, it takes the one that has both versions."""
    if not settings.keep_text:
        raise OffscriptError("A comparison needs text, and keep_text is off: compare two logs instead.")
    if old == new:
        raise OffscriptError(f"Name two different versions, not {old!r} twice.")
    workflow = _workflow_of(stored_versions(database), workflow, old, new)
    with database.read() as connection:
        active = references.in_use(connection).active.get(workflow)
        versions = [
            Version(name, agent_versions.latest(connection, workflow, name, MOST_CONVERSATIONS))
            for name in (old, new)
        ]
    for name, conversations in versions:
        if not conversations:
            raise OffscriptError(
                f"A comparison needs text, and version {name!r} was stored with keep_text off."
            )
    # The reference's model suits the workflow's language, and is at hand where nothing can be downloaded.
    encoder = cache.encoder or (load_encoder() if active is None else cache.get(active).encoder)
    return {"workflow": workflow, **compare_versions(versions[0], versions[1], encoder)}


def _workflow_of(stored: dict[str, list[str]], workflow: str | None, old: str, new: str) -> str:
    if workflow is not None and workflow not in stored:
        raise NotFound(f"No stored conversation has the workflow {workflow!r}; found {sorted(stored)[:10]}.")
    among = stored if workflow is None else {workflow: stored[workflow]}
    known = list(dict.fromkeys(version for versions in among.values() for version in versions))
    for version in (old, new):
        if version not in known:
            raise NotFound(f"No stored conversation has the agent version {version!r}; found {known[-10:]}.")
    both = sorted(name for name, versions in among.items() if {old, new} <= set(versions))
    if not both:
        raise NotFound(f"No workflow has both {old!r} and {new!r}.")
    if len(both) > 1:
        raise OffscriptError(f"Several workflows have both versions, so name one: {both[:10]}.")
    return both[0]
