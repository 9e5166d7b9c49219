"""Learn a detector from dialogues, of which some may be wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from offscript.arrays import Bools, Floats, Ints
from offscript.detector.calls import calls_in, usual_forms
from offscript.detector.consent import Consent
from offscript.detector.detector import Detector
from offscript.detector.dialogue import Dialogue
from offscript.detector.evidence import Limits, learn_scales, remaining_shares
from offscript.detector.findings import score_of
from offscript.detector.model import FlowModel, Trace
from offscript.detector.near_duplicates import families
from offscript.detector.observation import Knowledge, Observer, observe
from offscript.detector.openings import learn_openings
from offscript.detector.order import learn_order
from offscript.detector.parameters import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS
from offscript.detector.presence import learn_presence
from offscript.detector.procedure import learn_procedure
from offscript.detector.rules import History
from offscript.detector.sample import Sample
from offscript.detector.steps import learn_steps


def fit(dialogues: Sequence[Dialogue], consent: Consent) -> Detector:
    """The first dialogues become the model. All of them, each held out, calibrate it.

    Wrong dialogues vouch for each other and blunt every scale. So those that stand out stay out of the model,
    and those that are still far out without each other's help are set aside.
    """
    flow, order = _Flow(dialogues), np.arange(len(dialogues))
    strayed = flow.strayed()
    for _ in range(PARAMETERS.second_looks):
        if (_outlying(strayed)[: len(flow.exemplars)] < PARAMETERS.suspect).all():
            break
        is_doubtful = _outlying(strayed) > PARAMETERS.doubtful
        order = order[np.argsort(is_doubtful, kind="stable")]
        flow = _Flow([dialogues[position] for position in order.tolist()], int((~is_doubtful).sum()))
        strayed = flow.strayed()
    outlying = _outlying(strayed)
    # One may be an accident. Several show that nobody checked, and lesser faults will be there too.
    excess = (outlying.clip(PARAMETERS.suspect, PARAMETERS.plainly_wrong) - PARAMETERS.suspect).sum()
    is_unchecked = excess > PARAMETERS.unchecked_excess * max(1, len(dialogues) / 100)
    is_kept = outlying < (PARAMETERS.probably_wrong if is_unchecked else PARAMETERS.plainly_wrong)
    is_kept[: len(flow.exemplars)] = True
    known, baseline, related = _calibrated(flow, is_kept, consent)
    return Detector(known, flow.exemplars, order[is_kept], order[~is_kept], baseline, related)


class _Flow:
    def __init__(self, dialogues: Sequence[Dialogue], trusted: int | None = None) -> None:
        states = np.cumsum([len(dialogue.places) for dialogue in dialogues])
        count = max(PARAMETERS.fewest_exemplars, int((states <= PARAMETERS.most_states).sum()))
        self.dialogues, self.exemplars = dialogues, dialogues[:trusted][:count]
        self.model = FlowModel(self.exemplars)
        self._own = [self.model.trace(own, without=number) for number, own in enumerate(self.exemplars)]
        self.scales = learn_scales(self.exemplars, self._own)

    def traced(self) -> Iterator[tuple[Dialogue, Trace]]:
        """Traces are large, so only the exemplars' are kept."""
        others = map(self.model.trace, self.dialogues[len(self.exemplars) :])
        return zip(self.dialogues, chain(self._own, others), strict=True)

    def strayed(self) -> Floats:
        overall = [self.scales.evidence(dialogue, trace).overall for dialogue, trace in self.traced()]
        return np.asarray(self.scales.weights[0] * np.array(overall))


def _outlying(strayed: Floats) -> Floats:
    """In multiples of a fence that few correct dialogues pass."""
    multiple, least = PARAMETERS.fence
    return strayed / max(multiple * float(np.quantile(strayed, 0.75)), least)


def _calibrated(flow: _Flow, is_kept: Bools, consent: Consent) -> tuple[Knowledge, Sample, Ints]:
    dialogues = list(compress(flow.dialogues, is_kept))
    steps, forms = learn_steps(flow.exemplars, flow.model.states), usual_forms(dialogues)
    histories = [History(calls_in(d, consent, forms), len(d.turns)) for d in dialogues]
    procedure = learn_procedure(histories, steps.tools, forms)
    observer = Observer(flow.model, procedure, steps, consent, learn_openings(dialogues), flow.scales)
    seen = [observe(observer, *own, held_out=True) for own in compress(flow.traced(), is_kept)]

    related = families(dialogues)
    presence, chances = learn_presence(
        np.array([one.predictors for one in seen]), np.array([one.has for one in seen]), related
    )
    order = learn_order([one.path for one in seen], steps.is_tool | (flow.scales.talk == 0))
    limits = Limits(remaining_shares(dialogues), np.zeros(0))
    limits = replace(limits, peaks=np.sort([one.pressure(limits).max() for one in seen]))
    known = Knowledge(**vars(observer), presence=presence, order=order, limits=limits)
    scores = [score_of(known, *own, CONVERSATION_FALSE_ALARM_RATE) for own in zip(seen, chances, strict=True)]
    return known, Sample.of(scores), related
