import io
import json
import math
import zipfile
from dataclasses import replace

import pytest

import offscript
from offscript import OffscriptError, Turn
from offscript.references import archive
from offscript.references.building import to_bytes


def rewritten(path, member, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return packed.getvalue()


def test_forks_are_drift_and_healthy_dialogues_are_not(reference, clinic):
    healthy, forked = reference.score(clinic.healthy), reference.score(clinic.forked)
    assert not reference.compare(healthy, false_alarm_rate=0.01).drifted
    assert reference.compare(forked, false_alarm_rate=0.01).drifted
    assert sum(s.off_track_turn is not None for s in forked) >= 0.7 * len(forked)


def test_the_off_track_turn_never_depends_on_what_follows(reference, clinic):
    flagged = [
        (c, s.off_track_turn) for c, s in zip(clinic.forked, reference.score(clinic.forked), strict=True)
    ]
    flagged = [(conversation, turn) for conversation, turn in flagged if turn is not None]
    for length, expected in ((1, [turn for _, turn in flagged]), (0, [None] * len(flagged))):
        cut = [replace(c, turns=c.turns[: turn + length], finished=False) for c, turn in flagged]
        assert [score.off_track_turn for score in reference.score(cut)] == expected


def test_dicts_and_typed_objects_score_alike(reference, clinic):
    assert reference.score(c.as_json() for c in clinic.forked[:5]) == reference.score(clinic.forked[:5])


def test_a_window_of_two_has_a_flowkl_and_cannot_alarm(reference, clinic):
    verdict = reference.compare(reference.score(clinic.forked[:2]))
    assert (verdict.status, verdict.drifted) == ("too_little_data", False)
    assert math.isfinite(verdict.flowkl)


def test_personal_data_changes_no_score_and_is_not_kept(reference, clinic, encoder):
    def with_address(conversation, address):
        return replace(conversation, turns=(*conversation.turns, Turn("agent", f"I have mailed {address}.")))

    one, other = (
        with_address(clinic.healthy[0], address) for address in ("ann@example.com", "b.c@example.org")
    )
    assert reference.score([one]) == reference.score([other])
    built = offscript.build_reference([*clinic.reference, one], encoder=encoder)
    with zipfile.ZipFile(io.BytesIO(to_bytes(built))) as archive:
        dialogues = archive.read("dialogues.jsonl")
    assert b"mailed [email]" in dialogues
    assert b"ann@example.com" not in dialogues


def test_a_saved_reference_scores_as_before_and_builds_are_repeatable(reference, reference_file, clinic):
    loaded = offscript.load_reference(reference_file)
    scores = loaded.score(clinic.forked)
    assert scores == reference.score(clinic.forked)
    assert loaded.compare(scores) == reference.compare(scores)
    again = offscript.build_reference(clinic.reference, name=reference.name)
    assert to_bytes(again) == reference_file.read_bytes()


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda path: path.read_bytes()[:-200], "damaged"),
        (lambda path: b"", "not a reference file"),
        (
            lambda path: rewritten(path, "dialogues.jsonl", lambda data: data.replace(b"Dr.", b"Mr.")),
            "own hash",
        ),
        (
            lambda path: rewritten(path, "manifest.json", lambda _: json.dumps({"format": 99})),
            "newer Offscript",
        ),
    ],
)
def test_a_damaged_file_is_refused(damage, expected, reference_file, tmp_path):
    (tmp_path / "file").write_bytes(damage(reference_file))
    with pytest.raises(OffscriptError, match=expected):
        offscript.load_reference(tmp_path / "file")


def test_bad_input_is_named(reference):
    with pytest.raises(OffscriptError, match="conversation 1: the role 'wizard'"):
        reference.score([{"turns": []}, {"turns": [{"role": "wizard", "text": "Hi"}]}])
    with pytest.raises(OffscriptError, match="between 0 and 1"):
        reference.compare([], false_alarm_rate=5)


def test_flow_score_is_a_symmetric_distance(clinic, encoder):
    a, b, fork = clinic.healthy[0], clinic.healthy[1], clinic.forked[0]
    assert offscript.flow_score(a, a, encoder=encoder) == pytest.approx(0, abs=1e-5)
    assert offscript.flow_score(a, b) == pytest.approx(offscript.flow_score(b, a), abs=1e-5)
    assert 0 < offscript.flow_score(a, b) < offscript.flow_score(a, fork) <= 1


def test_a_file_of_the_first_format_is_fitted_again_from_its_dialogues(reference, clinic, tmp_path):
    unpacked = archive.unpack(to_bytes(reference), "")[0]
    earlier = replace(unpacked, format=1, arrays={"fingerprint": unpacked.arrays["fingerprint"]})
    (tmp_path / "earlier").write_bytes(archive.pack(earlier))
    assert offscript.load_reference(tmp_path / "earlier").score(clinic.forked[:5]) == reference.score(
        clinic.forked[:5]
    )
