import pytest

from offscript.cli.backtest_outcome import tone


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
    result = {
        "alerts": [],
        "alert_rule": {"fire_after_windows": 2, "sequential_alert": True},
        "inputs": {"rejected": rejected},
        "versions": [{"agent_version": name, "judged_windows": len(own)} for name, own in drifted.items()],
        "windows": [{"agent_version": name, "drifted": one} for name, own in drifted.items() for one in own],
    }
    assert tone(result) == expected
