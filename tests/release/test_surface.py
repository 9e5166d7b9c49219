"""The public surface may grow, and may not shrink."""

import pytest

from tests.release.surface import broken, keys, observe, signature


def test_everything_that_a_release_offered_is_still_there(release, tmp_path):
    pinned = (release / "surface.txt").read_text().splitlines()
    problems = broken(pinned, observe(release, tmp_path))
    assert not problems, "\n".join(problems)


def problems_of(changed):
    return broken(signature(lambda a, b=1, *, c=2: None, "f"), signature(changed, "f"))


@pytest.mark.parametrize(
    ("changed", "problem"),
    [
        (lambda a, b=1: None, "gone: f: keyword c"),
        (lambda a, b=1, *, renamed=2: None, "gone: f: keyword c"),
        (lambda a, b=1, *, c=2, new: None, "new: f: requires new"),
        (lambda a, b, *, c=2: None, "new: f: requires b"),
        (lambda a, new=0, b=1, *, c=2: None, "gone: f: position 1 is b"),
        (lambda a, *, b=1, c=2: None, "gone: f: position 1 is b"),
    ],
)
def test_a_change_that_breaks_callers_fails(changed, problem):
    assert problems_of(changed) == [problem]


def test_additions_pass():
    assert problems_of(lambda a=0, b=1, new=0, *, c=2, also_new=0: None) == []
    assert broken(["f"], ["f", *signature(lambda needed: None, "g")]) == []


def test_a_renamed_nested_key_fails():
    then, now = {"worst": [{"turn": 1}]}, {"worst": [{"index": 1}], "new": 1}
    assert broken(keys(then), keys(now)) == ["gone: .worst[].turn"]
