"""Everything learned from a set of dialogues, and its form in a reference file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from offscript.arrays import Bools, Ints
from offscript.detector.dialogue import Dialogue
from offscript.detector.model import FlowModel
from offscript.detector.observation import Knowledge
from offscript.detector.procedure import Procedure
from offscript.detector.reading import Reading
from offscript.detector.sample import Sample, split_paths
from offscript.detector.score import Score, Steps
from offscript.detector.steps import shorten
from offscript_consumers.conversation import Turn
from offscript_consumers.events import digest

Arrays = Mapping[str, NDArray[Any]]

# The parts of `Knowledge` that are dataclasses of arrays.
_PARTS: dict[str, Any] = {f.name: f.type for f in fields(Knowledge) if f.name not in ("model", "procedure")}


@dataclass(frozen=True, eq=False)
class Detector:
    _knowledge: Knowledge
    # The dialogues whose moves are the model's states.
    exemplars: Sequence[Dialogue]
    # The positions of the dialogues that were learned from, exemplars first, and of those that looked wrong.
    kept: Ints
    set_aside: Ints
    # Each kept dialogue, scored as a stranger, and a label that is the same for near-duplicates.
    baseline: Sample
    families: Ints

    @property
    def steps(self) -> Steps:
        return self._knowledge.steps

    @property
    def procedure(self) -> Procedure:
        return self._knowledge.procedure

    @property
    def talk(self) -> float:
        """From 0 to 1: how far the procedure lies in what is said, beside what is called."""
        return float(self._knowledge.scales.talk)

    @property
    def typical_utterances(self) -> list[str]:
        """One for each spoken step, whole, where its name may be cut short."""
        said = [move.text for exemplar in self.exemplars for move in exemplar.moves if move.role == "agent"]
        by_name = {shorten(text): text for text in said}
        return [by_name[name] for name in self.steps.names[~self.steps.is_tool].tolist() if name in by_name]

    @cached_property
    def telling_steps(self) -> Bools:
        """Those whose frequency says something of the procedure.

        A call that never takes or returns anything only signals, as one that hangs up does.
        """
        calls = (move for exemplar in self.exemplars for move in exemplar.moves if move.role == "tool_call")
        acting = {call.text for call in calls if call.arguments != {} or call.result}
        names = self._knowledge.steps.tool_names.tolist()
        return np.array([name in acting if name else self.talk > 0 for name in names], bool)

    @cached_property
    def name(self) -> str:
        """Of this fit. It survives saving, and differs for other dialogues, encoders or parameters."""
        return digest([self.steps.names.tolist(), self.baseline.surprises.tolist()])[:12]

    def begin(self, *, without: int | None = None) -> Reading:
        """`without` hides one exemplar, so that it can be read as a stranger."""
        empty = Dialogue((), self.exemplars[0].vectors[:0], finished=False)
        return Reading(self._knowledge, empty, self.name, without)

    def score(self, dialogue: Dialogue, false_alarm_rate: float, *, without: int | None = None) -> Score:
        return self.begin(without=without).advance(dialogue).score(false_alarm_rate)

    def as_arrays(self) -> Arrays:
        parts = {name: getattr(self._knowledge, name) for name in _PARTS} | {"baseline": self.baseline}
        return {
            "kept": self.kept,
            "set_aside": self.set_aside,
            "families": self.families,
            "procedure": np.array(self.procedure.as_text()),
            "vectors": np.concatenate([exemplar.vectors for exemplar in self.exemplars]),
            **{
                f"{name}.{f.name}": getattr(part, f.name)
                for name, part in parts.items()
                for f in fields(part)
            },
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, turns: Sequence[tuple[Turn, ...]], exemplar_count: int) -> Self:
        """`turns` are those of the dialogues that `fit` was given."""

        def part(name: str, kind: Any) -> Any:
            return kind(*(arrays[f"{name}.{field.name}"] for field in fields(kind)))

        own = [turns[position] for position in arrays["kept"][:exemplar_count]]
        exemplars = list(map(Dialogue, own, np.split(arrays["vectors"], np.cumsum(list(map(len, own)))[:-1])))
        knowledge = Knowledge(
            model=FlowModel(exemplars),
            procedure=Procedure.from_text(str(arrays["procedure"])),
            **{name: part(name, kind) for name, kind in _PARTS.items()},
        )
        baseline = part("baseline", Sample)
        return cls(knowledge, exemplars, arrays["kept"], arrays["set_aside"], baseline, arrays["families"])


def learned_paths(arrays: Arrays) -> tuple[Steps, list[list[int]]]:
    """A fit's steps and its dialogues' paths. Every version writes these alike, so history can be drawn."""
    steps = Steps(arrays["steps.names"], arrays["steps.is_tool"])
    return steps, split_paths(arrays["baseline.path_steps"], arrays["baseline.path_lengths"])


def utterances_by_step(
    arrays: Arrays, turns: Sequence[tuple[Turn, ...]], exemplar_count: int
) -> dict[int, list[str]]:
    """What the exemplars say at each step, cut as a name would be."""
    exemplars = (turns[position] for position in arrays["kept"][:exemplar_count])
    # Each exemplar has a state for each move, and one for its end.
    texts = (text for own in exemplars for text in (*(t.text for t in own if t.role != "user"), ""))
    found: dict[int, list[str]] = {}
    for step, text in zip(arrays["steps.of_state"].tolist(), texts, strict=True):
        found.setdefault(step, []).append(shorten(text))
    return found
