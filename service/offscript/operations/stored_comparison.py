"""Compare two versions of the agent whose conversations are in the database."""

import threading
from typing import Any

from offscript.encoding.loading import load_encoder
from offscript.operations.comparison import MOST_CONVERSATIONS, Version, compare_versions
from offscript.operations.versions import ReferenceVersions
from offscript.pipeline.context import Context
from offscript.store import browsing
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable

# A comparison embeds both versions again. Several at once would starve the scoring, and the other routes.
_comparing = threading.Lock()


class Comparisons(Context):
    def versions(self) -> dict[str, list[str]]:
        with self.database.read() as connection:
            return browsing.agent_versions(connection)

    def compare(self, workflow: str | None, old: str, new: str) -> dict[str, Any]:
        """Without a workflow, it takes the one that has both versions."""
        if not self.settings.keep_text:
            raise OffscriptError("A comparison needs text, and keep_text is off: compare two logs instead.")
        if old == new:
            raise OffscriptError(f"Name two different versions, not {old!r} twice.")
        workflow = _workflow_of(self.versions(), workflow, old, new)
        # The reference's model suits the workflow's language, and is at hand where nothing can be downloaded.
        encoder = (
            self.catalog.encoder or ReferenceVersions(**vars(self)).encoder_for(workflow) or load_encoder()
        )
        if not _comparing.acquire(timeout=5):
            raise Unavailable("Another comparison is running: try again when it has ended.")
        try:
            return {
                "workflow": workflow,
                **compare_versions(self._stored(workflow, old), self._stored(workflow, new), encoder),
            }
        finally:
            _comparing.release()

    def _stored(self, workflow: str, version: str) -> Version:
        with self.database.read() as connection:
            found = browsing.latest(
                connection, browsing.of_version(workflow, version), most=MOST_CONVERSATIONS
            )
        if not found:
            raise OffscriptError(
                f"A comparison needs text, and version {version!r} was stored with keep_text off."
            )
        return Version(version, list(found.values()))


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
