"""What the smaller screens show."""

from typing import Any

from offscript.display.graph import draw
from offscript.drift.flow_graph import flow_graph
from offscript.drift.path_features import PathFeatures
from offscript.operations.search import Search
from offscript.operations.versions import use_of
from offscript.settings import Settings
from offscript.store import references, rejects, reports
from offscript.store.database import Database
from offscript.store.version_feedback import named_paths
from offscript.web.page import Screen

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
            "rejects": lambda c: self.rejects(c.before),
        }

    def conversation(self, name: str) -> Values:
        with self._read() as connection:
            return {"conversation": reports.conversation(connection, name)}

    def similar(self, name: str) -> Values:
        return {"name": name, "found": self._search.like_stored(name, SIMILAR_SHOWN, "procedural")}

    def references(self, workflow: str | None, version: int | None) -> Values:
        with self._read() as connection:
            described = references.describe(connection)
            workflow = workflow or next((v["workflow"] for v in described if v["active"]), None)
            shown = None if workflow is None else references.find(connection, workflow, version)
        values = {"versions": [(v, use_of(v)) for v in described], "shown": shown}
        if shown is None:
            return values
        with self._read() as connection:
            steps, own = named_paths(connection, shown.id)
        return values | {"drawing": draw(flow_graph(PathFeatures(own), PathFeatures(own), ()), steps)}

    def rejects(self, before: int | None) -> Values:
        with self._read() as connection:
            found = rejects.latest(connection, limit=REJECTS_SHOWN + 1, before=before)
        return {"rejects": found[:REJECTS_SHOWN], "has_more": len(found) > REJECTS_SHOWN}
