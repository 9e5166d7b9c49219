"""What the smaller screens show."""

from typing import Any

from offscript.display.graph import draw
from offscript.drift.flow_graph import flow_graph
from offscript.drift.path_features import PathFeatures
from offscript.links import trace_link
from offscript.operations import reject_groups
from offscript.operations.search import Search, flagged_turn
from offscript.operations.versions import use_of
from offscript.ordering import natural
from offscript.settings import Settings
from offscript.store import lookup, references, rejects, reports
from offscript.store.database import Database
from offscript.store.version_feedback import named_paths
from offscript.web.page import NEAR_SHOWN, NoSuchId, Screen
from offscript_consumers.errors import NotFound

Values = dict[str, Any]

REJECTS_SHOWN, SIMILAR_SHOWN = 50, 10


class Views:
    def __init__(self, database: Database, search: Search, settings: Settings) -> None:
        self._read, self._search, self._settings = database.read, search, settings

    @property
    def screens(self) -> dict[str, Screen]:
        return {
            "conversation": lambda c: self.conversation((c.conversation or "").strip()),
            "similar": lambda c: self.similar(c.conversation or ""),
            "references": lambda c: self.references(c.workflow, c.version),
            "rejects": lambda c: self.rejects(c.group, c.before),
        }

    def conversation(self, name: str) -> Values:
        with self._read() as connection:
            try:
                found = reports.conversation(connection, name)
            except NotFound as error:
                near = lookup.ids_containing(connection, name, NEAR_SHOWN + 1) if name else []
                raise NoSuchId(str(error), near) from None
        return {
            "conversation": found,
            "flagged_turn": flagged_turn(found),
            "trace_url": trace_link(self._settings.trace_url, found),
        }

    def similar(self, name: str) -> Values:
        return {"name": name, "found": self._search.like_stored(name, SIMILAR_SHOWN, "procedural")}

    def references(self, workflow: str | None, version: int | None) -> Values:
        with self._read() as connection:
            described = references.describe(connection)
            workflow = workflow or next((v["workflow"] for v in described if v["active"]), None)
            shown = None if workflow is None else references.find(connection, workflow, version)
        described.sort(key=lambda v: natural(v["workflow"]))
        values = {"versions": [(v, use_of(v)) for v in described], "shown": shown}
        if shown is None:
            return values
        with self._read() as connection:
            steps, own = named_paths(connection, shown.id)
        return values | {"drawing": draw(flow_graph(PathFeatures(own), PathFeatures(own), ()), steps)}

    def rejects(self, key: str | None, before: int | None) -> Values:
        with self._read() as connection:
            if key is None:
                unknown = rejects.unknown_part_tallies(connection)
                return {"groups": reject_groups.groups(connection), "rows": None, "unknown_parts": unknown}
            group, rows = reject_groups.group_with_rows(
                connection, key, limit=REJECTS_SHOWN + 1, before=before
            )
        return {"groups": [group], "rows": rows[:REJECTS_SHOWN], "has_more": len(rows) > REJECTS_SHOWN}
