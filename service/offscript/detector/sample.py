"""Scores as arrays: the form in which a window and its reference are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, get_args

import numpy as np

from offscript.arrays import Floats, Ints, split_by
from offscript.detector.score import NEW, Finding, FindingKind, Score

_KINDS: tuple[FindingKind, ...] = tuple(kind for part in get_args(FindingKind) for kind in get_args(part))


@dataclass(frozen=True, eq=False)
class Sample:
    """One row for each conversation. Their paths are joined end to end."""

    surprises: Floats
    requests: Floats
    due: Floats
    new_wording: Floats
    path_steps: Ints
    path_lengths: Ints
    # One row for each finding: its conversation, its kind, turn, step and weight, and two steps or NaN.
    finding_rows: Floats

    @classmethod
    def of(cls, scores: Sequence[Score]) -> Self:
        paths = [[step for step in score.steps if step is not None] for score in scores]
        findings = [
            (row, _KINDS.index(f.kind), f.turn, f.step, f.weight, *(*f.after, np.nan, np.nan)[:2])
            for row, score in enumerate(scores)
            for f in score.findings
        ]
        return cls(
            surprises=np.array([score.surprise for score in scores]),
            requests=np.array([score.request for score in scores]),
            due=np.array([score.due for score in scores]),
            new_wording=np.array([score.new_wording for score in scores]),
            path_steps=np.array([step for path in paths for step in path], int),
            path_lengths=np.array([len(path) for path in paths], int),
            finding_rows=np.array(findings, float).reshape(-1, 7),
        )

    def __len__(self) -> int:
        return len(self.surprises)

    @property
    def paths(self) -> list[list[int]]:
        return [path.tolist() for path in split_by(self.path_lengths, self.path_steps)]

    @cached_property
    def has(self) -> Floats:
        """Conversations by steps, with a last column for `NEW`."""
        has, counted = np.zeros((len(self), self.due.shape[1] + 1)), self.path_steps >= NEW
        has[np.repeat(np.arange(len(self)), self.path_lengths)[counted], self.path_steps[counted]] = 1
        return has

    @cached_property
    def findings(self) -> list[tuple[int, Finding]]:
        """Each finding, with its conversation's row."""
        findings = []
        for row, kind, turn, step, weight, *padded in self.finding_rows.tolist():
            after = tuple(int(earlier) for earlier in padded if not math.isnan(earlier))
            findings.append((int(row), Finding(_KINDS[int(kind)], int(turn), int(step), weight, after)))
        return findings
