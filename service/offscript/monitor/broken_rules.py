"""A test on how often, and how badly, conversations break the reference's rules.

Each way of breaking them is tested apart. Agents often skip a look-up and seldom repeat a change, and the
noise of the first would hide the second.
"""

import numpy as np
from scipy.special import ndtri

from offscript.arrays import Floats
from offscript.detector import NEW, PARAMETERS, FindingKind, Sample

# A missing step is left to the test on steps.
BREACHES: tuple[FindingKind, ...] = ("too_early", "swapped", "doubled", "refused", "failed")


class BrokenRulesTest:
    def __init__(self, reference: Sample) -> None:
        self._loads, self._shares = _loads(reference), reference.has.mean(axis=0)
        self._high = np.quantile(self._loads, 1 - PARAMETERS.unusual_share, axis=0)

    def shifts(
        self, live: Sample, false_alarm_rate: float, most: int, talk: float
    ) -> dict[FindingKind, float]:
        """As multiples of what chance allows in a window of at most `most`."""
        loads, size, own_size = _loads(live), min(len(live), most), len(self._loads)
        seen, own = self._rarity(loads), self._rarity(self._loads)
        rise, part = seen.mean(axis=0) - own.mean(axis=0), size / (size + own_size)
        pooled = part * seen.var(axis=0) + (1 - part) * own.var(axis=0) + part * (1 - part) * rise**2
        allowed = -ndtri(false_alarm_rate) * np.sqrt(pooled * (1 / size + 1 / own_size))
        more = (loads > 0).mean(axis=0) - (self._loads > 0).mean(axis=0)
        # Where a step has become common, the reference knows little of that many conversations.
        unknown = PARAMETERS.unknown_breaches * (live.has.mean(axis=0) - self._shares)[:NEW].max(initial=0)
        least = np.maximum([PARAMETERS.least_breaches[breach] for breach in BREACHES], unknown)
        effect = more / (talk * least + (1 - talk) * PARAMETERS.least_breaches_in_tasks)
        shifts = np.minimum(rise / allowed.clip(1e-9), effect).clip(0)
        return dict(zip(BREACHES, shifts.tolist(), strict=True))

    def excess(self, live: Sample) -> Floats:
        """Conversations by checks: breaking rules in each way, as badly as few in the reference do."""
        return np.asarray((_loads(live) > self._high) - (self._loads > self._high).mean(axis=0))

    def _rarity(self, loads: Floats) -> Floats:
        """-ln of the reference's share with a greater load. Ties count half."""
        below = [
            np.searchsorted(known, seen, "left") + np.searchsorted(known, seen, "right")
            for known, seen in zip(np.sort(self._loads, axis=0).T, loads.T, strict=True)
        ]
        return np.asarray(-np.log(1 - (np.transpose(below) + 1) / (2 * len(self._loads) + 2)))


def _loads(sample: Sample) -> Floats:
    """Conversations by breaches."""
    loads = np.zeros((len(sample), len(BREACHES)))
    for row, finding in sample.findings:
        if finding.kind in BREACHES:
            loads[row, BREACHES.index(finding.kind)] += finding.weight - PARAMETERS.least_finding
    return loads
