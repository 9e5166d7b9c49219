import time
from contextlib import suppress
from datetime import datetime
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript import OffscriptError
from offscript.drift.windowing import Windowing
from offscript.periods import period, written


def test_dates_epochs_and_ages():
    assert period("2026-03-02", "2026-03-02T10:00+01:00") == (1_772_409_600, 1_772_442_000)
    assert period("1772409600000", None) == (1_772_409_600, None)
    assert period("1.5d", None)[0] == pytest.approx(time.time() - 36 * 3600, abs=600)


@pytest.mark.parametrize(
    ("since", "until"), [("7", None), ("2026", None), ("", None), ("1h", "2h"), ("01/02/2026", None)]
)
def test_what_is_unclear_or_empty_is_refused(since, until):
    with pytest.raises(OffscriptError):
        period(since, until)


@given(st.text("0123456789.-:/ TZdhe+", max_size=25) | st.datetimes().map(str) | st.integers().map(str))
def test_any_text_gives_a_time_that_can_be_shown_or_a_clear_error(text):
    with suppress(OffscriptError):
        moment = period(text, None)[0]
        assert datetime.fromisoformat(written(moment) + "Z").timestamp() == pytest.approx(moment, abs=60)


@given(st.lists(st.integers(0, 100)).map(sorted), st.integers(1, 5), st.integers(1, 30))
def test_windows_are_full_or_old_and_leave_out_only_the_last_few(times, size, age):
    windows, start = [], 0
    while count := Windowing(size, age).first(times[start : start + size]):
        windows.append(range(start, start := start + count))
    used = list(chain(*windows))
    assert used == list(range(len(used)))
    assert len(times) - len(used) < size
    for window in windows:
        assert times[window[-1]] - times[window[0]] <= age
        assert len(window) == size or times[window.stop] - times[window[0]] > age
