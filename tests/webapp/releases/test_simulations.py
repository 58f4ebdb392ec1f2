"""A short form of `make bench-gate`."""

from statistics import median

import pytest

from benchmarks.gate import SCENARIOS, simulate_live_test


@pytest.mark.parametrize(
    "name", [name for name, scenario in SCENARIOS.items() if scenario.gain == -scenario.margin]
)
def test_a_challenger_at_the_bound_is_rarely_promoted(name):
    results = [simulate_live_test(SCENARIOS[name], seed, 2000)[0] for seed in range(100)]
    assert results.count("passed") <= 5


def test_ten_points_are_found_soon():
    results = [
        simulate_live_test(SCENARIOS["ten_points_better"], seed, 5000) for seed in range(100)
    ]
    assert {status for status, _ in results} == {"passed"}
    assert median(units for _, units in results) <= 900
