"""Compare two versions of the agent whose conversations are in the database."""

import threading
from functools import partial

from offscript.encoding.loading import load_encoder
from offscript.operations.comparison import MOST_CONVERSATIONS, Comparison, Version, compare_versions
from offscript.operations.versions import ReferenceVersions
from offscript.pipeline.context import Context
from offscript.references.conditions import OutcomeField
from offscript.references.reference import Reference, find_step
from offscript.rules.declared import Rules
from offscript.store import browsing, feedback, versions
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable

# A comparison embeds both versions again. Several at once would starve the scoring, and the other routes.
_comparing = threading.Lock()


class Comparisons(Context):
    def versions(self) -> dict[str, list[str]]:
        with self.database.read() as connection:
            return browsing.agent_versions(connection)

    def compare(
        self, workflow: str | None, old: str, new: str, outcome: str | None, rules: Rules | bool = False
    ) -> Comparison:
        """Without a workflow, it takes the one that has both versions. `rules` may ask for those in force."""
        if not self.settings.keep_text:
            raise OffscriptError("A comparison needs text, and keep_text is off: compare two logs instead.")
        if old == new:
            raise OffscriptError(f"Name two different versions, not {old!r} twice.")
        workflow = _workflow_of(self.versions(), workflow, old, new)
        field = OutcomeField(outcome) if outcome else None
        declared = self.catalog.refresh().rules_for(workflow) if rules is True else rules or None
        # The reference's model suits the workflow's language, and is at hand where nothing can be downloaded.
        encoder = self.catalog.encoder or ReferenceVersions.of(self).encoder_for(workflow)
        if not _comparing.acquire(timeout=5):
            raise Unavailable("Another comparison is running: try again when it has ended.")
        try:
            both = self._stored(workflow, old), self._stored(workflow, new)
            naming = partial(self._names, workflow)
            return compare_versions(*both, encoder or load_encoder(), workflow, field, declared, naming)
        finally:
            _comparing.release()

    def _stored(self, workflow: str, name: str) -> Version:
        scope = browsing.scope_of(browsing.Listing(workflow=workflow, agent_version=name))
        with self.database.read() as connection:
            found = browsing.latest(connection, scope, most=MOST_CONVERSATIONS)
        if not found:
            raise OffscriptError(f"A comparison needs text, and keep_text was off for version {name!r}.")
        return Version(name, list(found.values()))

    def _names(self, workflow: str, fit: Reference) -> dict[str, str]:
        """A fit words its spoken steps anew, so each named step is found in it by meaning."""
        with self.database.read() as connection:
            listed = versions.references.listed(connection, workflow=workflow)
            rows = feedback.on_version(connection, listed[0].id).name_rows if listed else ()
        names = {row.text: row.name for row in rows}
        for row in rows:
            siblings = next((set(one.steps) - {row.text} for one in listed if row.text in one.steps), ())
            if not row.is_tool and (step := find_step(fit, row.text, sorted(siblings))) is not None:
                names.setdefault(fit.steps[step], row.name)
        return names


def _workflow_of(stored: dict[str, list[str]], workflow: str | None, old: str, new: str) -> str:
    if workflow is not None and workflow not in stored:
        raise NotFound(f"No stored conversation has the workflow {workflow!r}; found {sorted(stored)[:10]}.")
    among = stored if workflow is None else {workflow: stored[workflow]}
    known = list(dict.fromkeys(version for own in among.values() for version in own))
    for version in (old, new):
        if version not in known:
            raise NotFound(f"No stored conversation has the agent version {version!r}; found {known[-10:]}.")
    both = sorted(name for name, own in among.items() if {old, new} <= set(own))
    if not both:
        raise NotFound(f"No workflow has both {old!r} and {new!r}.")
    if len(both) > 1:
        raise OffscriptError(f"Several workflows have both versions, so name one: {both[:10]}.")
    return both[0]
