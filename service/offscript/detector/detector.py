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
from offscript.detector.naming import Vocabulary, distinct, shorten
from offscript.detector.observation import Knowledge
from offscript.detector.procedure import Procedure
from offscript.detector.reading import Reading
from offscript.detector.sample import Sample, split_paths
from offscript.detector.score import Score, Steps
from offscript_consumers.conversation import Turn
from offscript_consumers.events import digest
from offscript_consumers.masking import mask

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
        """The shared words of each spoken step, whole, where its name may be cut short."""
        steps = self._knowledge.steps
        return list(steps.texts[~steps.is_tool].tolist())

    @cached_property
    def telling_steps(self) -> Bools:
        """Those whose frequency says something of the procedure.

        A call that never takes or returns anything only signals, as one that hangs up does.
        """
        calls = (move for exemplar in self.exemplars for move in exemplar.moves if move.role == "tool_call")
        acting = {call.text for call in calls if call.arguments != {} or call.result}
        steps = self._knowledge.steps
        return np.where(steps.is_tool, np.isin(steps.texts, list(acting)), self.talk > 0)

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


def renamed_steps(arrays: Arrays, turns: Sequence[tuple[Turn, ...]], exemplar_count: int) -> list[str]:
    """The names that the steps of a fit would have today. Formats 2 and 3 named each by a whole utterance."""
    exemplars = [turns[position] for position in arrays.get("kept", range(len(turns)))[:exemplar_count]]
    # Each exemplar has a state for each move, and one for its end.
    moves = [[*(turn.text for turn in own if turn.role != "user"), ""] for own in exemplars]
    states = [(owner, text) for owner, own in enumerate(moves) for text in own]
    vocabulary, names = Vocabulary(exemplars), arrays["steps.names"].tolist()
    for step in np.flatnonzero(~arrays["steps.is_tool"]).tolist():
        own = [states[state] for state in np.flatnonzero(arrays["steps.of_state"] == step)]
        name = names[step].removesuffix(f" ({step + 1})")
        whole = next((text for _, text in own if shorten(text) == name), name)
        names[step] = shorten(vocabulary.shared(mask(whole), {owner for owner, _ in own}))
    return distinct(names)
