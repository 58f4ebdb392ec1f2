"""A confidence sequence by betting (Waudby-Smith and Ramdas, 2023).

The i-th unit of one arm is paired with the i-th of the other. Against each candidate for the
mean difference, a gambler stakes fixed shares of their wealth on every pair. At the true mean
the wealth is a martingale, so by Ville's inequality it ever reaches 2 / alpha with probability at
most alpha / 2. The interval holds the means that neither side's gambler has refuted.
"""

from collections import Counter, deque

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

_STAKES = np.array([0.01, 0.03, 0.07, 0.13, 0.2, 0.3, 0.42, 0.6, 0.85])
_EDGE = 1e-9


class SequentialComparison:
    """Compares two arms' means, validly however often the result is read."""

    def __init__(self, alpha: float = 0.05) -> None:
        if not 0 < alpha < 1:
            raise ValueError("alpha must lie between 0 and 1")
        self._alpha = alpha
        self._unpaired: dict[str, deque[float]] = {"champion": deque(), "challenger": deque()}
        self._differences: Counter[float] = Counter()

    def add(self, arm: str, value: float) -> None:
        """Record one randomised unit. `arm` is "champion" or "challenger"; `value` is in [0, 1]."""
        if arm not in self._unpaired:
            raise ValueError('arm must be "champion" or "challenger"')
        if not 0 <= value <= 1:
            raise ValueError("value must lie between 0 and 1")
        self._unpaired[arm].append(float(value))
        champion, challenger = self._unpaired.values()
        if champion and challenger:
            self._differences[challenger.popleft() - champion.popleft()] += 1

    def interval(self) -> tuple[float, float]:
        """(low, high) for the challenger's mean minus the champion's."""
        return self._lower_bound(1), -self._lower_bound(-1)

    def _lower_bound(self, sign: int) -> float:
        shifted = 1 + sign * np.array(list(self._differences))
        counts = np.array(list(self._differences.values()))
        threshold = np.log(2 / self._alpha * len(_STAKES))

        def evidence(mean: float) -> float:
            growth = np.log1p(_STAKES[:, None] * (shifted / (1 + mean) - 1))
            return float(logsumexp(growth @ counts) - threshold)

        return float(brentq(evidence, _EDGE - 1, 1)) if evidence(_EDGE - 1) > 0 else -1.0
