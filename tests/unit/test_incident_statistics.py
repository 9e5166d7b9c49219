import random

import pytest
from scipy.stats import hypergeom

from offscript.monitor.concentration import concentrations
from offscript.monitor.drift import change_point as change_among
from offscript.monitor.statistics import chance_of_overlap


def change_point(shows, usual):
    return change_among({row for row, is_shown in enumerate(shows) if is_shown}, len(shows), usual)


def stream(seed, *parts):
    rng = random.Random(seed)
    return [rng.random() < share for size, share in parts for _ in range(size)]


def test_the_onset_leaves_few_affected_out_and_takes_few_others_in():
    missed = added = 0
    for seed in range(200):
        shows = stream(seed, (500, 0.02), (150, 0.3))
        found = change_point(shows, 0.02)
        missed, added = missed + sum(shows[500:found]), added + sum(shows[found:500])
    assert missed / 200 < 0.2
    assert added / 200 < 1


def test_a_fault_that_was_always_there_begins_with_its_first_conversation():
    streams = [stream(seed, (200, 0.3)) for seed in range(200)]
    assert sum(change_point(shows, 0.02) == shows.index(True) for shows in streams) >= 190
    assert change_point([False] * 10, 0.02) == 10


def test_a_channel_stands_out_and_ids_do_not():
    affected = [{"channel": "voice" if n < 46 else "chat", "trace_id": n, "locale": "en"} for n in range(50)]
    others = [{"channel": "voice" if n < 4 else "chat", "trace_id": -n, "locale": "en"} for n in range(200)]
    assert [found.description for found in concentrations(affected, others)] == [
        "92% of affected are channel=voice, against 20% of traffic"
    ]
    assert concentrations(affected, []) == concentrations([], others) == []


def test_masked_values_are_not_taken_for_one_value():
    affected = [{"phone": "[phone]", "from": "Ann <[email]>", "[email]": "cc", "channel": "voice"}] * 50
    assert [found.key for found in concentrations(affected, [{"channel": "chat"}] * 200)] == ["channel"]


def test_metadata_that_is_unrelated_is_seldom_blamed():
    def drawn(rng, size):
        return [{f"key{key}": rng.randrange(3) for key in range(10)} for _ in range(size)]

    assert (
        sum(bool(concentrations(drawn(rng := random.Random(n), 20), drawn(rng, 80))) for n in range(100)) <= 3
    )


@pytest.mark.parametrize(
    "given", [(3, 10, 4, 5), (0, 9, 9, 9), (9, 9, 9, 9), (40, 20_000, 300, 900), (6, 10, 4, 5)]
)
def test_the_chance_of_an_overlap_is_hypergeometric(given):
    count, *sizes = given
    assert chance_of_overlap(*given) == pytest.approx(hypergeom.sf(count - 1, *sizes), rel=1e-6, abs=0)
