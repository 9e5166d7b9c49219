"""`says` tells a deed from its denial, its promise and another deed."""

import json

from offscript.detector import steps_said
from tests.support.processes import ROOT


def test_a_step_is_said_in_its_mood_and_tense(encoder):
    cases = list(map(json.loads, (ROOT / "tests/cases/speech/says.jsonl").read_text().splitlines()))
    said = steps_said({case["step"] for case in cases}, [case["text"] for case in cases], encoder.encode)
    pairs = zip(cases, said, strict=True)
    assert [case for case, steps in pairs if (case["step"] in steps) != case["is_said"]] == []


def test_a_mention_of_the_topic_is_no_report_of_the_deed(encoder):
    step = "Travel insurance has been added to your existing reservation."
    texts = {
        "I have added travel insurance to your reservation.": [step],
        "Travel insurance cannot be added to an existing reservation.": [],
        "Your reservation has travel insurance.": [],
        "The reservation was made without travel insurance.": [],
        "": [],
    }
    assert steps_said([step], list(texts), encoder.encode) == list(texts.values())
