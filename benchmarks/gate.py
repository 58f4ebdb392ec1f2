"""Seeded live tests, decided by the gate's own code after every batch of units."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from webapp.releases.evidence import Evidence
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import Status

_Array = NDArray[np.float64]
_FIRST_BATCH = 20
_BATCH = 100


def _ramp(position: _Array) -> _Array:
    """Each step of the ramp brings other users, and quality swings within it."""
    steps = np.select([position < 300, position < 3000], [0.9, 0.3], 0.7)
    return np.array(steps + 0.08 * np.sin(position / 150))


@dataclass(frozen=True)
class Scenario:
    rate: Callable[[_Array], _Array | float]
    """The champion's, by a unit's place in the order of arrival."""
    gain: float = 0
    margin: float = 0
    heavy_users: bool = False


SCENARIOS = {
    "equal": Scenario(lambda _: 0.7),
    "rare_failures": Scenario(lambda _: 0.99),
    "heavy_users": Scenario(lambda _: 0.7, heavy_users=True),
    "drift": Scenario(_ramp),
    "at_the_margin": Scenario(lambda _: 0.7, -0.03, 0.03),
    "at_the_margin_rare_failures": Scenario(lambda _: 0.99, -0.03, 0.03),
    "at_the_margin_heavy_users": Scenario(lambda _: 0.7, -0.03, 0.03, heavy_users=True),
    "at_the_margin_drift": Scenario(_ramp, -0.03, 0.03),
    "ten_points_better": Scenario(lambda _: 0.7, 0.1),
    "five_points_better": Scenario(lambda _: 0.7, 0.05),
    "equal_no_worse_than_three": Scenario(lambda _: 0.7, 0, 0.03),
}


def experiment(scenario: Scenario, seed: int, most: int = 20_000) -> tuple[Status, int]:
    """The decision, and the units that it took."""
    rng = np.random.default_rng(seed)
    evidence = Evidence(ReleaseRule(live_margin=scenario.margin, live_max_units=most))
    challenger = rng.random(most) < 0.5
    calls = np.ones(most, int)
    rates = scenario.rate(np.arange(most, dtype=float)) + scenario.gain * challenger
    if scenario.heavy_users:
        # One in a hundred makes 500 calls, and each user has a satisfaction of their own.
        calls[rng.random(most) < 0.01] = 500
        rates = rng.beta(rates, 1 - rates)
    units = [*zip(challenger.tolist(), (rng.binomial(calls, rates) / calls).tolist(), strict=True)]
    status = Status.LIVE
    while status == Status.LIVE:
        start = evidence.units
        for new, mean in units[start : start + (_FIRST_BATCH if start < 2000 else _BATCH)]:
            evidence.enrolled[arm := "challenger" if new else "champion"] += 1
            evidence.add_value(arm, mean)
        status = evidence.decide()[0]
    return status, evidence.units


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()
    figures = {}
    seeds = range(options.first_seed, options.first_seed + options.experiments)
    for name in options.scenarios:
        results = [experiment(SCENARIOS[name], seed) for seed in seeds]
        figures[name] = {
            "promoted": sum(status == Status.PASSED for status, _ in results) / len(results),
            "median_units": median(units for _, units in results),
        }
        print(name, figures[name], file=sys.stderr)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
