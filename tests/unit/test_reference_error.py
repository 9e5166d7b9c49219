"""A reference's chance errors repeat in every window, so the tests allow for those that are likely."""

import numpy as np
import pytest

from offscript.detector import Finding, Sample, Score
from offscript.monitor.statistics import PatternTest, StepFrequencyTest

FAMILIES = np.arange(100)


def with_step(count):
    return Sample([Score(0, None, steps=(0,) * (n < count), due=(0.5,)) for n in range(100)])


def with_finding(kind, count):
    found = (Finding(kind, 0, 0, 3),)
    return Sample([Score(0, None, findings=found * (n < count), steps=(0,), due=(1,)) for n in range(100)])


@pytest.mark.parametrize(("count", "pages"), [(52, False), (58, True)])
def test_the_loss_of_a_step_that_barely_half_have_needs_a_branchs_evidence(count, pages):
    test = StepFrequencyTest(with_step(count), FAMILIES, np.ones(1, bool))
    (shift,) = test.shifts(with_step(count - 24), 0.005, 1, ())
    assert (shift.adjusted > 1) == pages


@pytest.mark.parametrize(
    ("kind", "count", "pages"), [("doubled", 22, True), ("swapped", 22, False), ("swapped", 30, True)]
)
def test_swapped_steps_need_a_larger_rise_than_other_patterns(kind, count, pages):
    test = PatternTest(with_finding(kind, 5), FAMILIES, (), talk=1)
    assert (test.shift(with_finding(kind, count), 0.005, 40) > 1) == pages
