from itertools import accumulate

import pytest

from offscript.monitor.verdict import Verdict
from offscript.settings import Settings

WINDOWS = {
    ".": Verdict("ok", 100, 0.05, 0.3),
    "D": Verdict("drift", 100, 0.9, 0.3),
    "m": Verdict("ok", 100, 0.25, 0.3),
    # As barely healthy, but after the end of the incident's faults.
    "o": Verdict("ok", 100, 0.25, 0.3),
    "T": Verdict("traffic_change", 100, 0.05, 0.3),
    "?": Verdict("too_little_data", 3, 0.05, 0.3),
}


@pytest.mark.parametrize(
    ("windows", "firing"),
    [
        ("D.D.D.", "000000"),
        ("DD....", "011000"),
        ("DD.D.D", "011111"),
        ("TTTDDTT", "0000110"),
        ("DDmmmmDm..", "0111111110"),
        ("DD" + "m" * 16, "0" + "1" * 16 + "0"),
        ("DDoDoo", "011110"),
        ("D?D????", "0011111"),
    ],
)
def test_the_alert_needs_persistence_both_ways(windows, firing):
    advance = Settings().alert_rule.advance
    states = accumulate(windows, lambda state, w: advance(*state, WINDOWS[w], w == "o"), initial=(False, 0))
    assert "".join(str(int(is_firing)) for is_firing, _ in states)[1:] == firing
