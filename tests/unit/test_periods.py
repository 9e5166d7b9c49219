import time
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript import OffscriptError
from offscript.notation import period, written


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
