from offscript_consumers.sources.kafka.progress import RecentTimes, SeenEnds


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
