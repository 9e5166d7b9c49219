"""Where the affected conversations concentrate, by their metadata."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from offscript.monitor.statistics import chance_of_overlap
from offscript_consumers.conversation import PLACEHOLDER, Metadata, Scalar

MOST_SHOWN = 3
_LEAST_SHARE, _LEAST_EXCESS = 0.3, 0.1
# For all values together, so that an incident with many tenants does not blame one by chance.
_SIGNIFICANCE = 0.01


@dataclass(frozen=True, slots=True)
class Concentration:
    key: str
    value: str
    affected_share: float
    traffic_share: float
    description: str


def concentrations(affected: Sequence[Metadata], unaffected: Sequence[Metadata]) -> list[Concentration]:
    """The strongest first."""
    own, everywhere = _counted(affected), _counted([*affected, *unaffected])
    size, tested = len(affected) + len(unaffected), sum(count > 1 for count in everywhere.values())
    found = []
    for (key, value), count in own.items():
        share, usual = count / len(affected), everywhere[key, value] / size
        if share >= max(_LEAST_SHARE, usual + _LEAST_EXCESS) and count > 1:
            chance = chance_of_overlap(count, size, everywhere[key, value], len(affected))
            if chance < _SIGNIFICANCE / tested:
                words = f"{share:.0%} of affected are {key}={value}, against {usual:.0%} of traffic"
                found.append(Concentration(key, value, share, usual, words))
    return sorted(found, key=lambda one: one.traffic_share - one.affected_share)[:MOST_SHOWN]


def as_written(value: Scalar) -> str:
    """As a condition would name it."""
    return value if isinstance(value, str) else json.dumps(value)


def _counted(conversations: Sequence[Metadata]) -> Counter[tuple[str, str]]:
    """Masked values look alike and are not, so they are left out."""
    pairs = ((key, as_written(value)) for metadata in conversations for key, value in metadata.items())
    return Counter(pair for pair in pairs if not any(map(PLACEHOLDER.search, pair)))
