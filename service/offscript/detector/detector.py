"""Learn a detector from dialogues, of which some may be wrong, and turn it into a reference's arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from offscript.arrays import Bools, Floats, Ints, split_by
from offscript.detector.calls import calls_in, usual_forms
from offscript.detector.consent import Consent
from offscript.detector.dialogue import Dialogue
from offscript.detector.evidence import Evidence, Limits, Scales, learn_scales, remaining_shares
from offscript.detector.expectations import Openings, Order, Presence, learn_presence
from offscript.detector.model import FlowModel, Trace
from offscript.detector.near_duplicates import families
from offscript.detector.parameters import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS
from offscript.detector.procedure import Procedure, learn_procedure
from offscript.detector.reading import Reading
from offscript.detector.rules import History
from offscript.detector.sample import Sample
from offscript.detector.score import Guidance, Score, Steps
from offscript.detector.steps import StepMatcher, learn_steps
from offscript_consumers.conversation import Turn
from offscript_consumers.events import digest

Arrays = Mapping[str, NDArray[Any]]


class Detector:
    """Only `fit` and `from_arrays` set its parts. A reference file stores them under these names."""

    scales: Scales
    consent: Consent
    steps: StepMatcher
    procedure: Procedure
    openings: Openings
    presence: Presence
    order: Order
    limits: Limits
    # Positions among the given dialogues: those learned from, exemplars first, and those that looked wrong.
    kept: Ints
    set_aside: Ints
    # For each kept dialogue: its held-out score, and a label that near-duplicates share.
    baseline: Sample
    families: Ints

    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        """The exemplars are the dialogues whose moves become the states of the flow model."""
        self.exemplars, self.model = exemplars, FlowModel(exemplars)

    @property
    def talk(self) -> float:
        return float(self.scales.talk)

    @property
    def typical_utterances(self) -> list[str]:
        return list(self.steps.texts[~self.steps.is_tool].tolist())

    @cached_property
    def telling_steps(self) -> Bools:
        """The steps whose frequency matters. A tool that takes and returns nothing only signals."""
        calls = (move for exemplar in self.exemplars for move in exemplar.moves if move.role == "tool_call")
        acting = {call.text for call in calls if call.arguments != {} or call.result}
        return np.where(self.steps.is_tool, np.isin(self.steps.texts, list(acting)), self.talk > 0)

    @cached_property
    def name(self) -> str:
        """Identifies this fit. It survives saving, and changes with dialogues, encoder or parameters."""
        return digest([self.steps.names.tolist(), self.baseline.surprises.tolist()])[:12]

    def score(self, dialogue: Dialogue, false_alarm_rate: float, *, without: int | None = None) -> Score:
        """`without` hides one exemplar from the model, so that it can be scored as a new dialogue."""
        reading = Reading(self, dialogue, self.model.trace(dialogue, without), held_out=without is not None)
        return replace(reading.score(false_alarm_rate), fit=self.name)

    def begin(self) -> "Prefix":
        return Prefix(self, Dialogue((), self.exemplars[0].vectors[:0], finished=False))

    def as_arrays(self) -> Arrays:
        vectors = np.concatenate([exemplar.vectors for exemplar in self.exemplars])
        arrays = {"procedure": np.array(self.procedure.as_text()), "vectors": vectors}
        for name, kind in _ARRAY_PARTS.items():
            part = getattr(self, name)
            if is_dataclass(kind):
                arrays |= {f"{name}.{field.name}": getattr(part, field.name) for field in fields(kind)}
            else:
                arrays[name] = part
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, turns: Sequence[tuple[Turn, ...]], exemplar_count: int) -> Self:
        """`turns` are those of the dialogues that `fit` was given."""
        modelled = [turns[position] for position in arrays["kept"][:exemplar_count]]
        detector = cls(list(map(Dialogue, modelled, split_by(map(len, modelled), arrays["vectors"]))))
        detector.procedure = Procedure.from_text(str(arrays["procedure"]))
        for name, kind in _ARRAY_PARTS.items():
            stored = [arrays[f"{name}.{field.name}"] for field in fields(kind)] if is_dataclass(kind) else []
            setattr(detector, name, kind(*stored) if stored else arrays[name])
        return detector


# Each is an array, or a dataclass of arrays.
_ARRAY_PARTS = {name: kind for name, kind in Detector.__annotations__.items() if kind is not Procedure}


@dataclass(frozen=True, eq=False)
class Prefix:
    """A conversation so far. All of its turns are read at once, when guidance is asked for."""

    detector: Detector
    dialogue: Dialogue

    def advance(self, more: Dialogue) -> Self:
        turns, vectors = self.dialogue.turns + more.turns, np.vstack([self.dialogue.vectors, more.vectors])
        return replace(self, dialogue=Dialogue(turns, vectors, finished=False))

    def guidance(self, false_alarm_rate: float, workflow: str) -> Guidance:
        reading = Reading(self.detector, self.dialogue, self.detector.model.trace(self.dialogue), False)
        return reading.guidance(false_alarm_rate, workflow)


def learned_paths(arrays: Arrays) -> tuple[Steps, list[list[int]]]:
    """A fit's steps and its dialogues' paths. Every format stores these alike, so history can be drawn."""
    paths = split_by(arrays["baseline.path_lengths"], arrays["baseline.path_steps"])
    return Steps(arrays["steps.names"], arrays["steps.is_tool"]), [path.tolist() for path in paths]


def fit(dialogues: Sequence[Dialogue], consent: Consent) -> Detector:
    """The first dialogues become the model. All of them, each held out, calibrate it.

    Wrong dialogues vouch for each other and blunt every scale. So outliers stay out of the model, and those
    that are still far out without each other's help are set aside.
    """
    draft, order = _Draft(dialogues), np.arange(len(dialogues))
    for _ in range(PARAMETERS.second_looks):
        if (draft.outlying[: len(draft.detector.exemplars)] < PARAMETERS.suspect).all():
            break
        is_doubtful = draft.outlying > PARAMETERS.doubtful
        order = order[np.argsort(is_doubtful, kind="stable")]
        draft = _Draft([dialogues[position] for position in order.tolist()], int((~is_doubtful).sum()))
    # One outlier may be an accident. Several show that nobody checked, so lesser faults will be there too.
    excess = (draft.outlying.clip(PARAMETERS.suspect, PARAMETERS.plainly_wrong) - PARAMETERS.suspect).sum()
    is_unchecked = excess > PARAMETERS.unchecked_excess * max(1, len(dialogues) / 100)
    is_kept = draft.outlying < (PARAMETERS.probably_wrong if is_unchecked else PARAMETERS.plainly_wrong)
    detector = draft.detector
    is_kept[: len(detector.exemplars)] = True
    detector.consent, detector.kept, detector.set_aside = consent, order[is_kept], order[~is_kept]
    _calibrate(detector, list(compress(draft.dialogues, is_kept)), compress(draft.traces(), is_kept))
    return detector


class _Draft:
    """A detector that has only its flow model and scales, and how far each dialogue strays."""

    def __init__(self, dialogues: Sequence[Dialogue], trusted: int | None = None) -> None:
        states = np.cumsum([len(dialogue.places) for dialogue in dialogues])
        count = max(PARAMETERS.fewest_exemplars, int((states <= PARAMETERS.most_states).sum()))
        exemplars = dialogues[:trusted][:count]
        self.dialogues, self.detector = dialogues, Detector(exemplars)
        self._held_out = list(map(self.detector.model.trace, exemplars, range(len(exemplars))))
        scales = self.detector.scales = learn_scales(exemplars, self._held_out)
        overall = [Evidence(scales, *traced).overall for traced in zip(dialogues, self.traces(), strict=True)]
        strayed, (multiple, least) = scales.weights[0] * np.array(overall), PARAMETERS.fence
        # In multiples of a fence that few correct dialogues pass.
        self.outlying: Floats = strayed / max(multiple * float(np.quantile(strayed, 0.75)), least)

    def traces(self) -> Iterator[Trace]:
        """Traces are large, so only the exemplars' are kept."""
        return chain(self._held_out, map(self.detector.model.trace, self.dialogues[len(self._held_out) :]))


def _calibrate(detector: Detector, dialogues: Sequence[Dialogue], traces: Iterator[Trace]) -> None:
    detector.steps, forms = learn_steps(detector.exemplars, detector.model), usual_forms(dialogues)
    histories = [History(calls_in(d, detector.consent, forms), len(d.turns)) for d in dialogues]
    detector.procedure = learn_procedure(histories, detector.steps.tools, forms)
    detector.openings, detector.families = Openings.of(dialogues), families(dialogues)

    readings = [Reading(detector, *traced, held_out=True) for traced in zip(dialogues, traces, strict=True)]
    rows, has = np.array([r.predictors for r in readings]), np.array([r.has for r in readings])
    detector.presence, chances = learn_presence(rows, has, detector.families)
    for reading, held_out in zip(readings, chances, strict=True):
        reading.chances = held_out
    detector.order = Order.of([r.path for r in readings], detector.steps.is_tool | (detector.talk == 0))
    detector.limits = Limits(remaining_shares(dialogues), np.zeros(0))
    detector.limits = replace(detector.limits, peaks=np.sort([r.pressure().max() for r in readings]))
    detector.baseline = Sample.of([r.score(CONVERSATION_FALSE_ALARM_RATE) for r in readings])
