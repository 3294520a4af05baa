"""The short form of `make bench ARGS=canary`."""

import random

from tests.bench.canary import runs_until_abort, scores_until_abort, within


def test_a_candidate_that_fails_half_its_runs_is_withdrawn_within_20():
    chance = random.Random(1)

    assert within([runs_until_abort(chance, 0.05, 0.01, 0.5) for _ in range(200)], 20) >= 0.97


def test_a_candidate_that_is_the_same_or_better_stays():
    chance = random.Random(1)
    rates = [(0.01, 0.01), (0.3, 0.3), (0.5, 0.01)] * 20

    assert {runs_until_abort(chance, 0.25, *each, runs=1000) for each in rates} == {None}
    assert {scores_until_abort(chance, 0.8, 0.8, runs=300) for _ in range(20)} == {None}


def test_trouble_on_both_sides_is_seldom_held_against_the_candidate():
    chance = random.Random(1)

    counts = [runs_until_abort(chance, 0.5, 0.5, 0.5, earlier_rate=0.01, runs=200) for _ in range(100)]

    assert within(counts, 200) <= 0.1
