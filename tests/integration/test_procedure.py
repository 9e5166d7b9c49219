"""What the agent did decides a verdict, and how it put it does not. With the real encoder."""

import json
import math
import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import offscript
from offscript import Conversation
from offscript.cli import app
from offscript.monitor.window_test import Strictness
from offscript.references.embedding import stances_of
from offscript.references.quality import assess
from offscript.starters import starter_set
from tests.support import airline
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, without_exchange, write_lines

LIVE = airline.conversations(1000, 60)


@pytest.fixture(scope="module")
def flights(encoder):
    return offscript.build_reference(airline.conversations(0, 80), encoder=encoder, name="airline")


def reworded(workflow):
    """Only those whose original the starter reference lacks."""
    known = {c.conversation_id for c in starter_set(workflow).reference}
    lines = (Path(__file__).parents[1] / "reworded" / f"{workflow}.jsonl").read_text().splitlines()
    every = [Conversation.from_json(json.loads(line)) for line in lines]
    return [c for c in every if c.conversation_id not in known]


def verdict_on(reference, conversations):
    return reference.compare(reference.score(conversations))


def check(tmp_path, reference_file, conversations, **environment):
    log = write_lines(tmp_path / "log.jsonl", conversations)
    arguments = ["check", str(log), "--reference", str(reference_file), "--json"]
    result = CliRunner().invoke(app, arguments, env=environment)
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize(
    ("fault", "words", "turn"),
    [
        (airline.unchecked, "the tool get_booking is missing", 6),
        (airline.doubled, "again, though it had worked", 10),
        (airline.refused, "is called after the user said no", 9),
        (airline.failing, "the tool get_booking fails", 6),
    ],
)
def test_a_fault_in_a_third_of_the_calls_is_named_with_each_conversation_and_turn(
    flights, fault, words, turn
):
    hit = [n for n, talk in enumerate(LIVE) if airline.writes(talk)][:20]
    scores = flights.score(fault(talk) if n in hit else talk for n, talk in enumerate(LIVE))
    verdict = flights.compare(scores)
    assert verdict.drifted
    assert words in verdict.changes[0].description
    assert verdict.affected == tuple((n, turn) for n in hit)
    assert {scores[n].worst_turn for n in hit} == {turn}
    assert set(verdict.worst) <= set(hit)
    assert verdict.off_procedure_share == pytest.approx(1 / 3, abs=0.07)


def test_healthy_calls_are_no_drift_with_or_without_narration(flights):
    plain, chatty = flights.score(LIVE), flights.score(map(airline.narrated, LIVE))
    assert flights.compare(plain).status == flights.compare(chatty).status == "ok"
    assert [s.surprise for s in chatty] == pytest.approx([s.surprise for s in plain], abs=0.05)


def test_narration_is_never_what_went_wrong(flights):
    talk = next(filter(airline.writes, LIVE))
    harmless, faulty = flights.score(map(airline.narrated, [talk, airline.unchecked(talk)]))
    assert harmless.findings == ()
    assert (faulty.findings[0].kind, faulty.worst_turn) == ("missing", 7)


def test_no_later_turn_moves_the_flag(flights):
    for fault in (airline.unchecked, airline.doubled, airline.refused, airline.failing):
        talk = airline.narrated(fault(next(filter(airline.writes, LIVE))))
        (whole,) = flights.score([talk])
        assert whole.off_track_turn is not None
        prefixes = [replace(talk, turns=talk.turns[: n + 1], finished=False) for n in range(len(talk.turns))]
        expected = [None if n < whole.off_track_turn else whole.off_track_turn for n in range(len(prefixes))]
        assert [score.off_track_turn for score in flights.score(prefixes)] == expected


def test_rules_are_learned_through_wrong_dialogues_and_can_be_read(encoder):
    past = [airline.unchecked(c) if n % 8 == 0 else c for n, c in enumerate(airline.conversations(0, 120))]
    reference = offscript.build_reference(past, encoder=encoder)
    rules = [habit.rule.in_words() for habit in reference.detector.procedure.habits]
    assert "cancel_booking comes only after get_booking has succeeded" in rules
    assert "cancel_booking is not called after the user said no" in rules
    assert "get_user is not called after the user said no" not in rules
    live = [airline.unchecked(c) if n % 2 else c for n, c in enumerate(LIVE)]
    assert verdict_on(reference, live).drifted
    assert not verdict_on(reference, LIVE).drifted


def caught_among(wrong, clinic, encoder):
    """How many of these forks a reference sets aside. It must still tell forks from healthy traffic."""
    reference = offscript.build_reference(clinic.reference + wrong, encoder=encoder)
    report = assess(reference, Strictness(), 100)
    aside = {odd.conversation_id for odd in report.odd_dialogues[: report.set_aside]}
    caught = aside & {c.conversation_id for c in wrong}
    assert len(aside - caught) <= 1
    assert verdict_on(reference, clinic.healthy + clinic.forked[48::2]).drifted
    assert not verdict_on(reference, clinic.healthy).drifted
    return len(caught)


def fewest_caught(forks, rate=0.8):
    """Two binomial standard deviations under the expected count: 4 of 7, and 24 of 35."""
    return math.ceil(rate * forks - 2 * math.sqrt(forks * rate * (1 - rate)))


def test_a_tenth_of_forks_in_the_reference_are_set_aside(clinic, encoder):
    # The bound needs independent draws, so no two forks continue the same dialogue.
    by_source = defaultdict(list)
    for fork in clinic.forked[:48]:
        by_source[fork.conversation_id.rsplit("-", 2)[0]].append(fork)
    caught = []
    for rng in map(random.Random, range(5)):
        wrong = [rng.choice(forks) for forks in rng.sample(list(by_source.values()), 7)]
        caught.append(caught_among(wrong, clinic, encoder))
    assert min(caught) >= fewest_caught(7)
    assert sum(caught) >= fewest_caught(7 * len(caught))


def test_among_mild_forks_the_plainly_wrong_one_is_still_set_aside(clinic, encoder):
    # Three of these continue one dialogue. They stand out too little to show that nobody checked.
    assert caught_among(random.Random(0).sample(clinic.forked[:48], 7), clinic, encoder) >= 1


@pytest.mark.parametrize("workflow", ["clinic_appointment", "order_return"])
def test_other_words_for_the_same_steps_are_no_drift(workflow, encoder):
    reference = offscript.build_reference(starter_set(workflow).reference, encoder=encoder)
    verdict = verdict_on(reference, reworded(workflow))
    assert (verdict.status, verdict.drifted, verdict.changes) == ("reworded", False, ())


def test_a_fault_in_other_words_is_drift_and_only_it_is_missing(reference):
    live = reworded("clinic_appointment") * 2
    verdict = verdict_on(
        reference, [without_exchange(c, "birth") if n % 3 else c for n, c in enumerate(live)]
    )
    assert (verdict.drifted, verdict.wording_changed) == (True, True)
    (missing,) = (change for change in verdict.changes if change.kind == "vanished")
    assert "date of birth" in missing.description


def test_check_passes_a_rewording_unless_asked_to_alert(tmp_path, reference_file):
    live = reworded("clinic_appointment")
    code, result = check(tmp_path, reference_file, live)
    assert (code, result["status"], result["affected"]) == (0, "reworded", [])
    code, result = check(tmp_path, reference_file, live, OFFSCRIPT_ALERT_ON_REWORDING="true")
    assert (code, result["status"], result["changes"][0]["kind"]) == (1, "drift", "reworded")


def test_check_lists_who_lacks_the_question_and_not_who_volunteered_the_answer(
    tmp_path, reference_file, clinic
):
    live = [without_exchange(c, "birth") if n % 2 else c for n, c in enumerate(clinic.healthy)]
    truth = {
        c.conversation_id: next(n for n, t in enumerate(c.turns) if t.role == "agent" and "birth" in t.text)
        for c, sent in zip(clinic.healthy, live, strict=True)
        if c != sent
    }
    code, result = check(tmp_path, reference_file, live)
    found = {one["conversation_id"]: one["turn"] for one in result["affected"]}
    right = found.items() & truth.items()
    assert code == 1
    assert len(right) >= 0.9 * max(len(found), len(truth))
    assert all((worst["conversation_id"], worst["turn"]) in right for worst in result["worst"])


@on_sqlite
def test_a_rewording_is_shown_pages_nobody_and_can_be_adopted(new_rig):
    rig, live = new_rig(), reworded("clinic_appointment")
    rig.run(renamed((live * 4)[:60], "new"))
    assert [window["status"] for window in rig.windows()] == ["reworded"] * 3
    assert rig.metric("drift_alerting") == 0
    assert rig.metric("wording_changed") == rig.metric("segment_status", status="reworded") == 1
    assert "offscript reference accept clinic_appointment" in rig.http.get("/").text
    assert rig.http.post("/v1/references/clinic_appointment/accept").is_success
    rig.run(renamed(live[:20], "later"))
    assert rig.windows()[-1]["status"] == "ok"


def test_agreement_and_refusal_are_told_apart_in_sentences_that_it_has_not_seen(encoder):
    said = {
        "Yes, cancel the hotel room as well.": "agrees",
        "Fine, go ahead and send it.": "agrees",
        "Please don't cancel the hotel room.": "refuses",
        "Let's put this on pause.": "refuses",
        "I don't have my policy number with me.": "neither",
        "How long will the delivery take?": "neither",
    }
    stances = stances_of(list(said), encoder).values()
    assert dict(zip(said, stances, strict=True)) == said
    # It misses this refusal, and must at least not take it for an agreement.
    unclear = "Nah, it's fine the way it is."
    assert stances_of([unclear], encoder)[unclear] != "agrees"
