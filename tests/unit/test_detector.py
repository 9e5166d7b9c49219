"""The detector and its parts, on a refund of eight turns."""

from dataclasses import replace

import numpy as np
import pytest

from offscript import Turn
from offscript.detector import END, NEW, Detector, Finding, Sample, Score, fit, step_at, wording_of
from offscript.detector.dialogue import families
from offscript.detector.model import Evidence, _cusum, limit_at
from offscript.detector.wording import Lexicon
from offscript.monitor.statistics import PatternTest, SurpriseTest
from tests.support.tiny import dialogue, refund

USUAL, PITCH = refund(99), "Have you heard about our loyalty club?"


@pytest.fixture(scope="module")
def detector():
    return fit([dialogue(*refund(number)) for number in range(30)])


def test_steps_come_in_their_usual_order_and_tools_go_by_name(detector):
    assert detector.steps.names.tolist() == [line.removesuffix("()") for line in USUAL if line[0] != ">"]
    assert detector.steps.is_tool.tolist() == [False, True, False, True, False]
    score = detector.score(dialogue(*USUAL), 0.1)
    assert (score.steps, score.off_track_turn) == ((None, 0, None, 1, 2, None, 3, 4), None)


@pytest.mark.parametrize(
    ("lines", "turn", "step", "expected"),
    [
        ([*USUAL[:4], PITCH, *USUAL[4:]], 4, NEW, 2),
        ([*USUAL[:3], "delete_order()", *USUAL[4:]], 3, NEW, 1),
        ([*USUAL[:3], *USUAL[6:]], 3, 3, 1),
        ([*USUAL, *USUAL[1:3]], 8, 0, END),
    ],
    ids=["an added pitch", "an unknown tool", "skipped steps", "starting over"],
)
def test_a_fault_is_flagged_at_its_turn_with_what_was_due(detector, lines, turn, step, expected):
    score = detector.score(dialogue(*lines), 0.1)
    assert (score.off_track_turn, score.steps[turn], score.expected_steps[0]) == (turn, step, expected)
    assert score.surprise > detector.score(dialogue(*USUAL), 0.1).surprise


def test_advancing_by_turns_gives_the_guard_the_monitor_s_answer(detector):
    lines = [*USUAL[:4], PITCH, *USUAL[4:]]
    answers = [detector.guidance(dialogue(*lines[: n + 1]), 0.1, "refund") for n in range(len(lines))]
    assert [answer.off_track_turn for answer in answers] == [None] * 4 + [4] * 5
    guidance, score = answers[-1], detector.score(dialogue(*lines, finished=False), 0.1)
    assert (guidance.surprise, guidance.off_track_turn) == (score.surprise, score.off_track_turn)
    assert guidance.departure_turn == score.worst_turn
    expected = [step_at(detector.steps.listed, step).text for step in score.expected_steps]
    assert [step.name for step in guidance.expected_steps] == expected


def test_a_detector_survives_as_arrays(detector):
    again = Detector.from_arrays(
        detector.as_arrays(), [exemplar.turns for exemplar in detector.exemplars], 30
    )
    assert again.score(dialogue(*USUAL[::-1]), 0.1) == detector.score(dialogue(*USUAL[::-1]), 0.1)


def test_runs_of_one_test_case_are_one_family():
    labels = families([dialogue(*refund(number)) for number in (*range(20), 0, 0)])
    assert labels[0] == labels[20] == labels[21]
    assert len(set(labels)) == 20


def test_names_and_numbers_are_no_new_wording():
    lexicon = Lexicon([dialogue("Thanks Ann, order 12 is on its way.").wordings] * 3)
    said = [wording_of(Turn("agent", text)) for text in ("Thanks Bo, order 7 is on its way.", PITCH)]
    assert lexicon.novelty(said, np.ones((2, 3), bool)).tolist() == [[0, 0], [7 / 11, 7 / 9]]


def test_evidence_builds_over_a_run_and_never_falls_below_zero():
    assert _cusum(np.array([-3, 1, 2, -1, -5, 1])).tolist() == [0, 1, 3, 2, 0, 1]


def test_early_evidence_adds_more_surprise_than_late_evidence(detector):
    def overall_per_mean(place):
        pitched = dialogue(*USUAL[:place], PITCH, *USUAL[place:])
        evidence = Evidence(detector.scales, pitched, detector.model.trace(pitched))
        return evidence.overall / evidence.total.mean()

    assert overall_per_mean(1) > 1.1 * overall_per_mean(len(USUAL))


def test_dialogues_that_a_fault_flags_use_up_the_guard_s_rate():
    peaks = np.arange(1.0, 100)
    assert limit_at(peaks, 0.1) == 90
    # The first 4 have a fault and little evidence, so the limit lets 4 fewer of the others pass.
    assert limit_at(np.append(peaks[4:], [np.inf] * 4), 0.1) == 94
    assert limit_at(np.append(peaks[20:], [np.inf] * 20), 0.1) == 99


def test_the_guard_flags_a_loop_outright_only_if_correct_dialogues_have_none(detector):
    def looping(number):
        lines = refund(number)
        return dialogue(*lines[:1], *lines[1:3] * 3, *lines[3:])

    lenient = fit([looping(n) if n < 2 else dialogue(*refund(n)) for n in range(60)])
    scores = [own.score(looping(99), 1e-9) for own in (detector, lenient)]
    assert [score.findings[0].kind for score in scores] == ["loop", "loop"]
    assert [score.off_track_turn is not None for score in scores] == [True, False]


def test_flowkl_bounds_a_few_oddities_and_keeps_the_scale_of_a_faulty_window():
    healthy = np.random.default_rng(0).exponential(size=100)
    test = SurpriseTest(healthy, np.arange(100), talk=1)
    odd, wild = (test.flowkl(np.append(healthy[:48], [surprise] * 2)) for surprise in (50, 500))
    assert odd == wild < test.threshold(50, 0.005, 1, 1, minimum_effect=False)
    assert test.flowkl(np.full(50, 80.0)) > 1.9 * test.flowkl(np.full(50, 40.0))


def test_evidence_counts_for_more_as_the_end_comes_near(detector):
    remaining = detector.model.trace(dialogue(*USUAL)).remaining
    assert remaining == pytest.approx(np.array([7, 5, 4, 2, 1, 0]) / 8, abs=0.05)


def test_a_rare_failure_needs_more_conversations_if_the_reference_has_few_tasks():
    well = Score(0, None, steps=(0,), due=(1,))
    failed = replace(well, findings=(Finding("failed", 0, 0, 1),))
    reference = Sample([failed] + [well] * 99)
    apart, in_fours = (PatternTest(reference, np.arange(100) // runs, [], talk=0) for runs in (1, 4))
    some, many = (Sample([failed] * count + [well] * (40 - count)) for count in (7, 12))
    assert apart.shift(some, 0.005, 40) > 1 > in_fours.shift(some, 0.005, 40)
    assert in_fours.shift(many, 0.005, 40) > 1
