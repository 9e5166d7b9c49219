"""What a user is told about a drift, on the starter dialogues and with the real encoder."""

import random
import re
from dataclasses import replace

import pytest

import offscript
from offscript import Turn
from offscript.monitor.window_test import Strictness
from offscript.references.quality import assess
from tests.support.traffic import renamed, without_exchange

SURVEY = (
    Turn("agent", "Before you go, how would you rate this chat on a scale of one to five?"),
    Turn("user", "Four"),
)


def traffic(conversations, count, change=None, share=0.5):
    drawn = random.Random(0).choices(conversations, k=count)
    return [change(c) if change and n % round(1 / share) == 0 else c for n, c in enumerate(drawn)]


def with_survey(conversation, survey=SURVEY):
    return replace(conversation, turns=(*conversation.turns[:-1], *survey, conversation.turns[-1]))


def verdict_on(reference, conversations):
    return reference.compare(reference.score(conversations))


def test_a_dropped_question_fires_the_alert_and_is_named_first(new_rig, clinic):
    rig = new_rig(window=100)
    rig.run(renamed(traffic(clinic.healthy, 200, lambda c: without_exchange(c, "date of birth")), "c"))
    window = rig.windows()[-1]
    lead = window["changes"][0]
    assert window["alerting"]
    assert "step_shift" in window["reasons"]
    assert re.fullmatch(r'".*date of birth.*" is missing', lead["description"])
    assert lead["reference_share"] > 0.8
    assert 0.3 < lead["live_share"] < 0.6
    assert not window["traffic_changed"]
    assert window["off_procedure_share"] == pytest.approx(0.5, abs=0.12)
    assert any("date of birth" in " ".join(worst["expected"]) for worst in window["worst"])
    assert rig.metric("change_live_share", rank="1", change=lead["description"]) == lead["live_share"]
    assert rig.metric("step_shift") > rig.metric("step_shift_threshold")
    assert rig.metric("drift_reason", reason="step_shift") == 1


def test_a_survey_is_a_new_step_and_its_text_reaches_no_metric(new_rig, clinic):
    rig = new_rig(window=100)
    rig.run(renamed(traffic(clinic.healthy, 200, with_survey), "c"))
    window = rig.windows()[-1]
    assert (window["conversations"], window["alerting"]) == (100, True)
    assert window["changes"][0]["kind"] == "new_step"
    assert re.match(r'new step after ".*(booked|reference)', window["changes"][0]["description"])
    assert SURVEY[0].text in [worst["said"] for worst in window["worst"]]
    assert all(SURVEY[0].text in rig.texts(worst["conversation_id"]) for worst in window["worst"])
    low, high = window["off_procedure_interval"]
    assert 0.25 < low < 0.5 < high < 0.75
    assert rig.metric("off_procedure_share") == window["off_procedure_share"]
    assert "scale of one to five" not in rig.http.get("/metrics").text


def test_a_new_question_that_opens_like_a_known_one_is_still_new(reference, clinic):
    survey = (Turn("agent", "Would you like to take a short satisfaction survey?"), Turn("user", "No"))
    verdict = verdict_on(reference, traffic(clinic.healthy, 100, lambda c: with_survey(c, survey)))
    assert (verdict.status, verdict.changes[0].kind) == ("drift", "new_step")


def test_a_repeated_question_is_named(reference, clinic):
    def ask_twice(conversation):
        at = next((n for n, turn in enumerate(conversation.turns) if "date of birth?" in turn.text), None)
        turns = conversation.turns
        return conversation if at is None else replace(conversation, turns=turns[: at + 2] + turns[at:])

    lead = verdict_on(reference, traffic(clinic.healthy, 100, ask_twice)).changes[0]
    assert lead.kind == "repeats"
    assert "date of birth" in reference.steps[lead.step]


def test_a_healthy_window_lists_no_change(reference, clinic):
    verdict = verdict_on(reference, clinic.healthy)
    assert (verdict.status, verdict.changes, verdict.reasons) == ("ok", (), ())
    assert verdict.off_procedure_interval[0] == 0


def test_traffic_more_typical_than_the_reference_is_no_drift(reference, clinic):
    scores = sorted(reference.score(clinic.healthy), key=lambda score: score.surprise)
    verdict = reference.compare(scores[:30] * 3)
    assert (verdict.flowkl, verdict.drifted) == (0, False)


def test_a_huge_window_does_not_page_for_a_trivial_difference(reference, clinic):
    scores = reference.score(clinic.healthy) * 160 + reference.score(clinic.forked)
    assert not reference.compare(scores).drifted


def test_other_requests_to_an_unchanged_agent_are_a_change_in_traffic(clinic):
    returns = offscript.starters.starter_set("order_return")
    reference = offscript.build_reference(clinic.reference + returns.reference[:25])
    verdict = verdict_on(reference, returns.healthy + clinic.healthy[:10])
    assert (verdict.status, verdict.traffic_changed) == ("traffic_change", True)


def test_copies_in_the_reference_do_not_make_new_customers_look_drifted(clinic):
    reference = offscript.build_reference(clinic.reference[:30] * 4)
    assert not verdict_on(reference, clinic.healthy).drifted
    assert verdict_on(reference, clinic.forked).drifted


def test_the_report_finds_a_wrong_dialogue_and_states_what_can_be_detected(clinic):
    reference = offscript.build_reference([*clinic.reference, clinic.forked[0]])
    report = assess(reference, Strictness(), 100)
    assert report.odd_dialogues[0].conversation_id == clinic.forked[0].conversation_id
    (birth,) = [step for step in report.steps if "date of birth" in step.name]
    assert birth.share == pytest.approx(0.88, abs=0.1)
    assert 0.2 <= birth.loss_detected_from <= 0.5
    assert report.disorder_detected_from <= 0.3


def test_the_reference_s_own_tasks_run_again_are_no_change_in_traffic(reference, clinic):
    assert reference.compare(reference.score(clinic.reference)).status == "ok"
