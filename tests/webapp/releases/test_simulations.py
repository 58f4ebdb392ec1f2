"""A short form of `make bench-gate`."""

from statistics import median

import pytest

from benchmarks.gate import SCENARIOS, experiment


@pytest.mark.parametrize("name", [name for name, it in SCENARIOS.items() if it.gain == -it.margin])
def test_a_challenger_at_the_bound_is_rarely_promoted(name):
    results = [experiment(SCENARIOS[name], seed, 2000)[0] for seed in range(100)]
    assert results.count("passed") <= 5


def test_ten_points_are_found_soon():
    results = [experiment(SCENARIOS["ten_points_better"], seed, 5000) for seed in range(100)]
    assert {status for status, _ in results} == {"passed"}
    assert median(units for _, units in results) <= 900
