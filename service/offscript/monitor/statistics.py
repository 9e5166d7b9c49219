"""The two-sample tests between a reference's held-out scores and a window's, and their sampling error."""

import math
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, chdtri, expit, gammaln, ndtri, softmax

from offscript.arrays import Bools, Floats, Ints
from offscript.detector import FAULTS, MINOR, NEW, PARAMETERS, Finding, FindingKind, Sample, Score

Z_95 = 1.96
# With thousands of conversations any two samples differ, so a smaller move in a share never counts.
LEAST_MOVE = 0.08
# However seldom a reference shows a pattern, this many of its dialogues are taken to have it.
_UNSEEN = 2


def design_effect(values: Floats, families: Ints) -> float:
    """By how much near-duplicates inflate the variance of the mean of these values. At least 1."""
    centred = values - values.mean()
    together, apart = (np.bincount(families, centred) ** 2).sum(), (centred**2).sum()
    return max(float(together / max(apart, 1e-9)), 1.0)


def family_size(families: Ints) -> float:
    """The design effect of something that goes by the task, where the reference has too little to show it."""
    return len(families) / len(set(families.tolist()))


def rise_interval(before: float, before_size: int, now: float, size: int) -> tuple[float, float]:
    """Newcombe's (1998) 95% interval for the difference of two shares."""
    (before_low, before_high), (low, high) = wilson_interval(before, before_size), wilson_interval(now, size)
    below, above = math.hypot(now - low, before_high - before), math.hypot(high - now, before - before_low)
    return now - before - below, now - before + above


def wilson_interval(share: float, size: int) -> tuple[float, float]:
    centre = (share + Z_95**2 / (2 * size)) / (1 + Z_95**2 / size)
    half = Z_95 * math.sqrt(share * (1 - share) / size + Z_95**2 / (4 * size**2)) / (1 + Z_95**2 / size)
    return max(0.0, centre - half), min(1.0, centre + half)


def chance_of_overlap(count: int, size: int, first: int, second: int) -> float:
    """That two random parts of a whole share at least `count`. To import scipy.stats would take 45 MB."""
    shared = np.arange(max(first + second - size, 0), min(first, second) + 1)
    cells = np.array([shared, first - shared, second - shared, size - first - second + shared])
    return float(softmax(-gammaln(cells + 1).sum(axis=0))[shared >= count].sum())


def compare_traffic(baseline: Sample, families: Ints, window: Sample) -> tuple[bool, float]:
    """Whether users open with other requests, and the *doubt* by which the drift tests scale their variance.

    A chi-squared test on the means of the request coordinates, which are all but uncorrelated.
    """
    reference, live = baseline.requests, window.requests
    variance = np.maximum((reference.var(axis=0) + live.var(axis=0)) / 2, PARAMETERS.least_opening_spread**2)
    moved = live.mean(axis=0) - reference.mean(axis=0)
    # The last coordinate is familiarity. It rises when the reference's own tasks are run again.
    moved[-1] = min(moved[-1], 0)
    squares = moved**2 / variance
    noise = np.array([design_effect(own, families) for own in reference.T]) / len(reference) + 1 / len(live)
    distance = max(0.0, float((squares - noise).sum()))
    significant = (squares / noise).sum() > chdtri(len(squares), PARAMETERS.traffic_false_alarm_rate)
    doubt = 1 + PARAMETERS.doubt_per_distance * max(0, distance - PARAMETERS.doubt_from_distance)
    has_changed = bool(significant) and distance > PARAMETERS.least_traffic_distance
    return has_changed, min(doubt, PARAMETERS.most_doubt)


class SurpriseTest:
    """FlowKL: the least KL(live || reference) that explains a rise in mean rarity.

    A surprise's *rarity* is -ln P(a correct dialogue is more surprising). On healthy traffic it is close to
    exponential whatever the workflow, so the threshold has a closed form.
    """

    def __init__(self, surprises: Floats, families: Ints, talk: float) -> None:
        self._surprises, self._least_rise = surprises, float(np.interp(talk, (0, 1), PARAMETERS.least_ratio))
        self._width = max(PARAMETERS.surprise_smoothing * float(surprises.std()), PARAMETERS.least_smoothing)
        own = self._rarity(surprises)
        self._mean = float(own.mean())
        self._effective_size = len(own) / design_effect(own, families)

    def flowkl(self, surprises: Floats) -> float:
        if len(surprises) < 2:
            return 0.0
        rarity = np.sort(self._rarity(surprises))
        # Exponential values leave their mean between the two worst. A wider gap is one oddity, and no drift.
        rarity[-1] = min(rarity[-1], rarity[-2] + rarity[:-1].mean())
        # None counts for more than a multiple of the window's own mean. That bounds a few oddities, and
        # leaves a wholly faulty window its scale. Of the means with 0, 1, 2... capped, the least is right.
        room = len(rarity) - PARAMETERS.most_rarity * np.arange(len(rarity))
        means = np.cumsum(rarity)[::-1][room > 0] / room[room > 0]
        return _divergence(float(means.min()) / self._mean)

    def threshold(self, size: int, rate: float, doubt: float, times: float, minimum_effect: bool) -> float:
        """Both the window and the reference are samples, so their mean rarities have an F ratio."""
        live, own = max(size, 1) / doubt, self._effective_size / doubt
        quantile = max(float(betaincinv(own, live, rate)), 1e-9)
        significant = (1 - quantile) / quantile * own / live
        return _divergence(times * max(significant, self._least_ratio(doubt) if minimum_effect else 0))

    def excess(self, surprises: Floats) -> Floats:
        """Each conversation's rarity beyond the least ratio that is worth a page."""
        ratios = (self._rarity(surprises) / self._mean).clip(max=PARAMETERS.most_rarity)
        return np.asarray(ratios - self._least_ratio(1.0))

    def _least_ratio(self, doubt: float) -> float:
        return self._least_rise + PARAMETERS.reference_errors * math.sqrt(doubt / self._effective_size)

    def _rarity(self, surprises: Floats) -> Floats:
        # Large windows go in parts, to bound the matrix of gaps.
        parts = np.array_split(surprises, len(surprises) // 1_000 + 1)
        above = [expit((self._surprises - part[:, None]) / self._width).mean(axis=1) for part in parts]
        return np.asarray(-np.log(np.concatenate(above).clip(1e-300)))


def _divergence(ratio: float) -> float:
    """KL between two exponential distributions whose means have this ratio."""
    return ratio - 1 - float(np.log(ratio)) if ratio > 1 else 0.0


class Shift(NamedTuple):
    step: int
    reference_share: float
    live_share: float
    # As multiples of what chance allows: allowing for the traffic, and the larger with or without that.
    adjusted: float
    largest: float
    # The step has clearly moved, and mostly because the conversations call for it.
    is_explained: bool


class StepFrequencyTest:
    """The share of conversations that have each step. Arrays have a last column for `NEW`.

    A share also moves when customers change, so it is compared with what these very conversations call for.
    """

    def __init__(self, reference: Sample, families: Ints, telling: Bools) -> None:
        has, expected = reference.has, _expected(reference)
        self._size, self._shares, self._expected = len(reference), has.mean(axis=0), expected.mean(axis=0)
        self._errors = has - expected
        self._design = np.array([design_effect(own, families) for own in self._errors.T])
        self._design[NEW] = family_size(families)
        self._telling = np.append(telling, True)
        # A step that only just seems usual is mostly one whose share this reference overstates.
        least_share = self._shares[:NEW] - np.sqrt(has[:, :NEW].var(axis=0) / self._size)
        self._is_usual = np.append(telling & (least_share >= PARAMETERS.usual_share), False)

    def shifts(self, live: Sample, rate: float, doubt: float, keen: Container[int]) -> list[Shift]:
        """Steps that have hardly moved are left out. For the `keen` steps, smaller moves count."""
        has, expected, found = live.has, _expected(live), []
        counts = self._shares * self._size + has.sum(axis=0)
        # Chosen on the pooled share alone, which says nothing of the difference.
        tested = np.flatnonzero(self._telling & (counts >= min(PARAMETERS.fewest_occurrences, len(live) / 4)))
        # Predictions are less sure the more often other steps come than they do in the reference.
        rises = (has.mean(axis=0) - self._shares).clip(0)
        leverage = rises**2 / (self._size * self._shares * (1 - self._shares) + PARAMETERS.ridge)
        others = leverage[:NEW].sum() - leverage
        # The tests for a loss and for a new step have one side, and the others two.
        tests = {"loss": int(self._is_usual.sum()), "new": 1, "step": 2 * len(tested)}
        for column in tested.tolist():
            step = NEW if column == len(counts) - 1 else column
            before, now = float(self._shares[step]), float(has[:, step].mean())
            smallest = max(PARAMETERS.least_difference, PARAMETERS.least_relative_difference * before)
            smallest = LEAST_MOVE if step in keen else smallest
            if abs(now - before) < smallest / 2 or (step == NEW and now < before):
                continue
            part = "new" if step == NEW else "loss" if self._is_usual[step] and now < before else "step"
            limit = -float(ndtri(rate * PARAMETERS.shift_budgets[part] / tests[part]))
            pooled = counts[step] / (self._size + len(live))
            own, errors = self._errors[:, step], has[:, step] - expected[:, step]
            spread = np.average([own.var(), errors.var()], weights=[len(own), len(errors)])
            variance = (pooled * (1 - pooled) if step == NEW else spread) * (
                1 / len(live) + self._design[step] / self._size + others[step] * (step != NEW)
            ) + (PARAMETERS.model_error * (expected[:, step].mean() - self._expected[step])) ** 2
            unexplained = float(errors.mean() - own.mean())
            # A share that stood still is no change, even if the steps around it moved.
            moved = max(0.0, math.copysign(1, now - before) * unexplained)
            allowed = max(limit * math.sqrt(variance * doubt), smallest)
            chance = limit * math.sqrt(pooled * (1 - pooled) * (1 / self._size + 1 / len(live)))
            plain = abs(now - before) / max(chance, smallest)
            adjusted = min(moved / allowed, abs(now - before) / smallest)
            is_explained = plain > 1 > adjusted and (now - unexplained - before) / (now - before) > 0.5
            if step in keen and doubt == 1 and not is_explained:
                # The requests are alike, so the plain test holds too.
                adjusted = max(adjusted, plain)
            found.append(Shift(step, before, now, adjusted, max(plain, adjusted), is_explained))
        return found

    def excess(self, live: Sample) -> Floats:
        """Conversations by checks: the loss of each usual step, and a new step, beyond what is usual."""
        errors = live.has - _expected(live) - self._errors.mean(axis=0)
        return np.column_stack([-errors[:, self._is_usual], errors[:, NEW]])


def _expected(sample: Sample) -> Floats:
    return np.column_stack([sample.due, np.zeros(len(sample))])


# How often these occur depends on what users ask for. A missing step is left to the test on steps.
_BY_REQUEST: tuple[FindingKind, ...] = ("too_early", "swapped", "failed")
_TESTED: tuple[FindingKind, ...] = (*_BY_REQUEST, "doubled", "refused", *FAULTS)


def patterns_of(finding: Finding) -> list[Finding]:
    """What a finding counts for, whatever its turn: its kind, a check that it skipped, and itself.

    As in `Pattern.of`, `MINOR` stands for any step.
    """
    check = [(MINOR, finding.after)] if finding.kind == "too_early" else []
    places = [(MINOR, ()), *check, (finding.step, finding.after)]
    return [Finding(finding.kind, 0, step, 0, after) for step, after in places]


class PatternTest:
    """The share of conversations with each broken rule or fault, against its own share in the reference.

    Shares are compared as angles (Cohen's h), whose sampling error is the same at any share. So a rule that
    the reference never broke needs few breaches, and a tool that often fails hides no other pattern.
    """

    def __init__(self, reference: Sample, families: Ints, rules: Iterable[Finding], talk: float) -> None:
        """`rules` has a finding for each rule that can be broken."""
        failures = (f for score in reference.scores for f in score.findings if f.kind == "failed")
        keys = [Finding(kind, 0, MINOR, 0) for kind in _TESTED]
        keys += [key for finding in (*rules, *failures) for key in patterns_of(finding)]
        # In talk, the many weak precedences add up to a share that goes by the tasks.
        keys = [key for key in keys if key.kind != "too_early" or key.after or talk <= 0.5]
        self._columns = {key: column for column, key in enumerate(dict.fromkeys(keys))}
        self._by_request = np.array([key.kind in _BY_REQUEST for key in self._columns])
        shown = self._shown(reference.scores)
        self._design = np.where(self._by_request, [design_effect(own, families) for own in shown.T], 1)
        # A call that fails in one run of a task mostly fails in its other runs too.
        is_rare = shown.sum(axis=0) < PARAMETERS.fewest_occurrences
        self._design[is_rare & [key.kind == "failed" for key in self._columns]] = family_size(families)
        # Chance errs twice on the order: a swap that the reference lacks is both a rule and a clean record.
        self._design[[key.kind == "swapped" for key in self._columns]] *= 2
        # Each step splits the reference in two, and a last split leaves it whole.
        has = _splits(reference)
        sides = np.stack([has.T, 1 - has.T])
        self._mix, self._sizes = has.mean(axis=0), sides.sum(axis=2).clip(1)
        self._shares = sides @ shown / self._sizes[..., None]

    def shift(self, live: Sample, rate: float, most: int) -> float:
        """The largest rise, as a multiple of what chance allows in a window of at most `most`."""
        observed = self._shown(live.scores).mean(axis=0)
        allowed = self._allowed(np.maximum(_splits(live).mean(axis=0), self._mix), rate, min(len(live), most))
        usual = self._shares[0, -1]
        return float(((observed - usual) / (allowed - usual).clip(LEAST_MOVE)).max(initial=0))

    def excess(self, live: Sample, rate: float, most: int) -> Floats:
        """Conversations by patterns: each pattern beyond the share that a window of `most` allows."""
        return self._shown(live.scores) - self._allowed(self._mix, rate, most)

    def _allowed(self, mix: Floats, rate: float, size: int) -> Floats:
        """Each pattern's highest share that chance explains, if each step has the share in `mix`.

        Where a step has become common, the reference's dialogues with that step stand for more of the window.
        They may show the pattern more often, and if they are few they say little.
        """
        weights = np.stack([mix, 1 - mix])
        known = 1 / (weights**2 / self._sizes).sum(axis=0)[:, None]
        expected = (weights[..., None] * self._shares).sum(axis=0)
        expected = np.maximum(expected, np.maximum(PARAMETERS.least_chance, _UNSEEN / known)).clip(max=1)
        error = np.sqrt(1 / size + self._design / known)
        allowed = np.sin((np.arcsin(np.sqrt(expected)) - ndtri(rate) * error / 2).clip(max=np.pi / 2)) ** 2
        return np.asarray(np.where(self._by_request, allowed.max(axis=0), allowed[-1]))

    def _shown(self, scores: Sequence[Score]) -> Floats:
        """Conversations by patterns."""
        shown = np.zeros((len(scores), len(self._columns)))
        for row, score in zip(shown, scores, strict=True):
            keys = (key for finding in score.findings for key in patterns_of(finding))
            row[[self._columns[key] for key in keys if key in self._columns]] = 1
        return shown


def _splits(sample: Sample) -> Floats:
    return np.column_stack([sample.has[:, :NEW], np.ones(len(sample))])
