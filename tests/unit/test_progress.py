from types import SimpleNamespace

import pytest

from offscript_consumers.sources.kafka.progress import Cursor, RecentTimes, SeenEnds


def test_a_few_wild_clocks_do_not_move_a_partition_s_progress():
    recent = RecentTimes()
    recent.add(90_000, now=100_000)
    assert recent.typical() is None
    for timestamp in (10**12, 0, *range(100, 130)):
        recent.add(timestamp, now=100_000)
    assert 100 <= recent.typical() < 130


def test_a_clock_that_jumps_ahead_for_a_thousand_records_does_not_move_it_either():
    recent = RecentTimes()
    for timestamp in (*range(1_000), *range(90_000, 91_000)):
        recent.add(timestamp, now=100_000)
    assert recent.typical() < 1_000


def test_progress_follows_a_producer_that_always_has_a_transaction_open():
    ends = SeenEnds()
    steps = [(0, 10, 100), (0, 15, 101), (10, 20, 102), (15, 25, 103), (20, 30, 104), (30, 30, 105)]
    assert [ends.read_until(*step) for step in steps] == [None, None, 100, 100, 102, 105]


def log(offsets, epoch, stamped_from):
    return [SimpleNamespace(offset=n, leader_epoch=epoch, timestamp=stamped_from + n) for n in offsets]


READ = log(range(1_000), 3, 0)


@pytest.mark.parametrize(
    ("kept", "added"),
    [
        pytest.param(READ, log(range(1_000, 1_100), 4, 5_000), id="whole"),
        pytest.param(READ[:900:7], log(range(1_000, 1_100), 3, 5_000), id="compacted"),
        pytest.param(READ[:700], log(range(700, 1_100), 4, 0), id="replaced by old logs"),
        pytest.param(READ[:700], log(range(700, 1_100), 3, 5_000), id="restored with the same epoch"),
        pytest.param(READ[:700], log(range(700, 1_100, 2), 4, 5_000), id="with a marker at our record"),
    ],
)
def test_reading_resumes_at_the_first_record_that_was_not_read(kept, added):
    cursor = Cursor(0, None)
    cursor.advance(READ, 1_000, now=2)
    sought = cursor.resume(0, 1_100)
    while sought is not None:
        found = [message for message in kept + added if message.offset >= sought]
        sought = cursor.step_back(found, 0)
    assert cursor.unread(found) == added
