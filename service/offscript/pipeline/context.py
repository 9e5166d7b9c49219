"""What stages and operations work with."""

from dataclasses import dataclass
from typing import Self

from offscript.settings import Settings
from offscript.store.catalog import Catalog
from offscript.store.database import Database


@dataclass
class Context:
    database: Database
    catalog: Catalog
    settings: Settings

    @classmethod
    def of(cls, other: "Context") -> Self:
        return cls(other.database, other.catalog, other.settings)
