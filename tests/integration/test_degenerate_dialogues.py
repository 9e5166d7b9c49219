"""Inputs at the edges give a stated status or score, never NaN."""

import json
from dataclasses import asdict

import pytest

import offscript
from offscript.monitor.window_test import Strictness
from offscript.references.quality import assess

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def dialogue(*turns):
    return {"turns": [{"role": role, "text": text} for role, text in turns]}


KINDS = {
    "identical": dialogue(("user", "Hi"), ("agent", "Your name?"), ("user", "Ann"), ("agent", "Booked.")),
    "one turn": dialogue(("agent", "Hello!")),
    "only tools": dialogue(("tool_call", "look_up"), ("tool_call", "book")),
    "no words": dialogue(("user", "…"), ("agent", "🙂")),
}
SILENT, EMPTY = dialogue(("user", "Hello?"), ("user", "Anyone?")), dialogue()


@pytest.mark.parametrize("kind", KINDS)
def test_a_uniform_reference_passes_its_like_and_flags_the_rest(kind, clinic, tmp_path):
    offscript.save_reference(offscript.build_reference([KINDS[kind]] * 25), tmp_path / "file")
    reference = offscript.load_reference(tmp_path / "file")
    same = reference.score([KINDS[kind]] * 50)
    assert (reference.compare(same).status, reference.compare(same).worst) == ("ok", ())
    assert same[0].off_track_turn is None
    assert reference.compare(reference.score(clinic.healthy)).drifted
    json.dumps(asdict(assess(reference, Strictness(), 100)), allow_nan=False)


@pytest.mark.parametrize("size", [0, 1, 2, 9, 10, 40])
@pytest.mark.parametrize("live", [*KINDS.values(), SILENT, EMPTY, {**EMPTY, "finished": False}])
def test_every_window_has_a_status_and_finite_numbers(reference, live, size):
    scores = reference.score([live] * size)
    verdict = reference.compare(scores)
    json.dumps([verdict.as_json(), *map(asdict, scores)], allow_nan=False)
    assert (verdict.status == "too_little_data") == (size < 10)


def test_an_agent_that_never_speaks_is_drift(reference):
    assert reference.compare(reference.score([SILENT] * 50)).drifted
