import pytest

from offscript import Verdict
from offscript.cli.backtest import tone
from offscript.operations.backtest import PastVersion, PastWindow, Replay
from offscript.settings import Settings


@pytest.mark.parametrize(
    ("drifted", "rejected", "expected"),
    [
        ({"1": [False, False]}, 0, "ok"),
        ({"1": [False, False]}, 1, "doubtful"),
        ({"1": [False, True]}, 0, "doubtful"),
        ({"1": [False, False], "2": []}, 0, "doubtful"),
        ({"1": [True]}, 0, "doubtful"),
        ({"1": [False], "2": [False]}, 0, "too_little_data"),
        ({}, 0, "too_little_data"),
    ],
)
def test_a_quiet_backtest_is_green_only_if_all_of_it_could_have_fired(drifted, rejected, expected):
    windows = {
        name: [
            PastWindow(Verdict("drift" if one else "ok", 100, 0, 1), [], [], 1, name, 0, 0, False)
            for one in own
        ]
        for name, own in drifted.items()
    }
    versions = [PastVersion(name, 100, len(own), own) for name, own in windows.items()]
    past = Replay(100, 0, Settings().alert_rule, versions, [], [w for own in windows.values() for w in own])
    assert tone(past, has_other_cause=bool(rejected)) == expected
