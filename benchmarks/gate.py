"""Simulates seeded live tests, which the gate's own code decides after every batch of units."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from webapp.releases.live.decision import LiveComparison
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import Status

_Array = NDArray[np.float64]
_RateByPosition = Callable[[_Array], _Array | float]

# The gate decides more often among the first units, where most real gains show.
_EARLY_UNITS = 2000
_EARLY_BATCH = 20
_LATER_BATCH = 100

_HEAVY_USER_SHARE = 0.01
_HEAVY_USER_CALLS = 500


def _constant(rate: float) -> _RateByPosition:
    return lambda _: rate


def _drifting(position: _Array) -> _Array:
    """Return rates that jump as each step of the ramp brings other users, and swing within it."""
    steps = np.select([position < 300, position < 3000], [0.9, 0.3], default=0.7)
    return np.array(steps + 0.08 * np.sin(position / 150))


@dataclass(frozen=True)
class Scenario:
    """The truth behind a simulated live test, and the margin of its rule."""

    rate: _RateByPosition
    """The champion's pass rate, by a unit's place in the order of arrival."""
    gain: float = 0
    margin: float = 0
    heavy_users: bool = False


SCENARIOS = {
    "equal": Scenario(_constant(0.7)),
    "rare_failures": Scenario(_constant(0.99)),
    "heavy_users": Scenario(_constant(0.7), heavy_users=True),
    "drift": Scenario(_drifting),
    "at_the_margin": Scenario(_constant(0.7), gain=-0.03, margin=0.03),
    "at_the_margin_rare_failures": Scenario(_constant(0.99), gain=-0.03, margin=0.03),
    "at_the_margin_heavy_users": Scenario(
        _constant(0.7),
        gain=-0.03,
        margin=0.03,
        heavy_users=True,
    ),
    "at_the_margin_drift": Scenario(_drifting, gain=-0.03, margin=0.03),
    "ten_points_better": Scenario(_constant(0.7), gain=0.1),
    "five_points_better": Scenario(_constant(0.7), gain=0.05),
    "equal_no_worse_than_three": Scenario(_constant(0.7), margin=0.03),
}


def _draw_units(scenario: Scenario, seed: int, count: int) -> list[tuple[str, float]]:
    """Return each unit's arm and its mean rating, in the order of arrival."""
    rng = np.random.default_rng(seed)
    is_challenger = rng.random(count) < 0.5
    calls = np.ones(count, int)
    rates = scenario.rate(np.arange(count, dtype=float)) + scenario.gain * is_challenger
    if scenario.heavy_users:
        calls[rng.random(count) < _HEAVY_USER_SHARE] = _HEAVY_USER_CALLS
        # Each user has a satisfaction of their own.
        rates = rng.beta(rates, 1 - rates)

    arms = np.where(is_challenger, "challenger", "champion")
    means = rng.binomial(calls, rates) / calls
    return list(zip(arms.tolist(), means.tolist(), strict=True))


def simulate_live_test(
    scenario: Scenario,
    seed: int,
    max_units: int = 20_000,
) -> tuple[Status, int]:
    """Return the gate's decision, and the number of units that it took."""
    units = _draw_units(scenario, seed, max_units)
    rule = ReleaseRule(live_margin=scenario.margin, live_max_units=max_units)
    comparison = LiveComparison(rule)

    status = Status.LIVE
    while status == Status.LIVE:
        start = comparison.units
        batch_size = _EARLY_BATCH if start < _EARLY_UNITS else _LATER_BATCH
        for arm, mean in units[start : start + batch_size]:
            comparison.enrolled[arm] += 1
            comparison.add_value(arm, mean)
        status = comparison.decide().status
    return status, comparison.units


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()

    metrics = {}
    seeds = range(options.first_seed, options.first_seed + options.experiments)
    for name in options.scenarios:
        results = [simulate_live_test(SCENARIOS[name], seed) for seed in seeds]
        statuses = [status for status, _ in results]
        metrics[name] = {
            "promoted": statuses.count(Status.PASSED) / len(results),
            "median_units": median(units for _, units in results),
        }
        print(name, metrics[name], file=sys.stderr)
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()
