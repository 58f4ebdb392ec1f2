"""A confidence sequence by betting (Waudby-Smith and Ramdas, 2023).

Each unit is paired with the latest unpaired one of the other arm. Against each candidate for the
mean difference, a gambler stakes fixed shares of their wealth on every pair. At the true mean
the wealth is a martingale, so by Ville's inequality it ever reaches 2 / alpha with probability at
most alpha / 2. The interval holds the means that neither side's gambler has refuted.
"""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

# The shares of the gambler's first wealth favour the stake that suits a gain of about ten points.
STAKES = np.array([0.01, 0.03, 0.07, 0.13, 0.2, 0.27, 0.4, 0.6, 0.85])
LOG_SHARES = np.log([0.02, 0.04, 0.05, 0.06, 0.1, 0.6, 0.07, 0.03, 0.03])

# At a mean of exactly -1, the gambler's odds would divide by zero.
_LOWEST_MEAN = 1e-9 - 1
_MAX_STALE_UNITS = 10


class SequentialComparison:
    """Compares two arms' means, validly however often the result is read."""

    def __init__(self, alpha: float = 0.05) -> None:
        if not 0 < alpha < 1:
            raise ValueError("alpha must lie between 0 and 1")
        self._alpha = alpha
        self._last_arm = ""
        self._unpaired: dict[str, list[float]] = {"champion": [], "challenger": []}
        self._differences: Counter[float] = Counter()

    def add(self, arm: str, value: float) -> None:
        """Record one randomised unit. `arm` is "champion" or "challenger"; `value` is in [0, 1]."""
        if arm not in self._unpaired:
            raise ValueError('arm must be "champion" or "challenger"')
        if not 0 <= value <= 1:
            raise ValueError("value must lie between 0 and 1")
        self._pair(arm, float(value))

    def _pair(self, arm: str, value: float) -> None:
        if arm != self._last_arm:
            # Old units would be paired across any drift in quality, all to one arm's advantage.
            del self._unpaired[arm][:-_MAX_STALE_UNITS]
            self._last_arm = arm
        self._unpaired[arm].append(value)

        champion, challenger = self._unpaired.values()
        if champion and challenger:
            difference = self._difference(champion.pop(), challenger.pop())
            self._differences[difference] += 1

    def interval(self) -> tuple[float, float]:
        """Return (low, high) for the challenger's mean minus the champion's."""
        low = self._lower_bound(sign=1)
        high = -self._lower_bound(sign=-1)
        return low, high

    def _difference(self, champion: float, challenger: float) -> float:
        return challenger - champion

    def _evidence(self, sign: int) -> Callable[[float], float]:
        """Return a function of a mean: the gambler's log wealth, less what would refute that mean.

        It is positive for a mean that the differences, times `sign`, have been shown to exceed.
        """
        differences = np.array(list(self._differences))
        counts = np.array(list(self._differences.values()))
        shifted = 1 + sign * differences
        threshold = math.log(2 / self._alpha)

        def evidence(mean: float) -> float:
            payoffs = shifted / (1 + mean) - 1
            log_growth = np.log1p(STAKES[:, None] * payoffs)  # [stakes, distinct differences]
            log_wealth = np.logaddexp.reduce(log_growth @ counts + LOG_SHARES)
            return float(log_wealth - threshold)

        return evidence

    def _lower_bound(self, sign: int) -> float:
        # scipy is slow to import, and every process imports this module as it starts.
        from scipy.optimize import brentq

        evidence = self._evidence(sign)
        if evidence(_LOWEST_MEAN) > 0:
            return float(brentq(evidence, _LOWEST_MEAN, 1))
        return -1.0
