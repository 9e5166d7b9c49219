from offscript_consumers.sources.kafka.progress import RecentTimes


def test_a_few_wild_clocks_do_not_move_a_partition_s_progress():
    recent = RecentTimes()
    recent.add(90_000, now=100_000)
    assert recent.typical() is None
    for timestamp in (100, 101, 10**12, 102, 0, 103):
        recent.add(timestamp, now=100_000)
    assert recent.typical() == 101
