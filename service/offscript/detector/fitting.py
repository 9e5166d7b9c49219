"""Fit a detector to dialogues, of which some may be wrong."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, compress

import numpy as np

from offscript.arrays import Floats
from offscript.detector.calls import usual_forms
from offscript.detector.detector import Detector, Reading, history_of
from offscript.detector.dialogue import Dialogue, families
from offscript.detector.expectations import Openings, Order, learn_presence
from offscript.detector.faults import learn_conduct
from offscript.detector.model import Evidence, Trace, learn_scales
from offscript.detector.parameters import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS
from offscript.detector.procedure import learn_procedure
from offscript.detector.score import Sample
from offscript.detector.steps import learn_steps


def fit(dialogues: Sequence[Dialogue]) -> Detector:
    """The first dialogues become the model. All dialogues, each held out, calibrate the model.

    Wrong dialogues vouch for each other and blunt every scale. So outliers stay out of the model, and any
    that are still far out without each other's help are set aside.
    """
    draft, order = _Draft(dialogues), np.arange(len(dialogues))
    if (draft.outlying[: len(draft.detector.exemplars)] > PARAMETERS.suspect).any():
        is_doubtful = draft.outlying > 1
        order = np.argsort(is_doubtful, kind="stable")
        draft = _Draft([dialogues[position] for position in order.tolist()], int((~is_doubtful).sum()))
    # One outlier in a hundred may be an accident. More show that nobody checked, so lesser faults go too.
    is_unchecked = (draft.outlying > PARAMETERS.plainly_wrong).sum() > max(1, len(dialogues) / 100)
    is_kept = draft.outlying <= (1 if is_unchecked else PARAMETERS.plainly_wrong)
    detector = draft.detector
    is_kept[: len(detector.exemplars)] = True
    detector.kept, detector.set_aside = order[is_kept], order[~is_kept]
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
    histories = [history_of(dialogue, forms) for dialogue in dialogues]
    detector.procedure = learn_procedure(histories, detector.steps.tools, forms)
    detector.openings, detector.families = Openings.of(dialogues), families(dialogues)

    readings = [Reading(detector, *traced, held_out=True) for traced in zip(dialogues, traces, strict=True)]
    detector.conduct = learn_conduct([reading.run for reading in readings], detector.steps.tools)
    rows, has = np.array([r.predictors for r in readings]), np.array([r.has for r in readings])
    detector.presence, chances = learn_presence(rows, has, detector.families)
    for reading, held_out in zip(readings, chances, strict=True):
        reading.chances = held_out
    detector.order = Order.of([r.path for r in readings], detector.steps.is_tool | (detector.talk == 0))
    detector.peaks = np.sort([math.inf if r.fault_turns else r.pressure().max() for r in readings])
    detector.baseline = Sample([r.score(CONVERSATION_FALSE_ALARM_RATE) for r in readings])
