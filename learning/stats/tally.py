"""A sequential comparison that can be stored, with what a live test asks of it."""

import math
from collections import Counter
from typing import Any, Literal, Self

import numpy as np
from scipy.special import betaln

from learning.stats.sequential import LOG_SHARES, STAKES, SequentialComparison

ARMS = ("champion", "challenger")


class Tally(SequentialComparison):
    """With `ratio`, values have any size, and a pair counts by whether it passes that ratio."""

    def __init__(self, alpha: float = 0.05, ratio: float | None = None) -> None:
        super().__init__(alpha)
        self._ratio = ratio
        self.counts = dict.fromkeys(ARMS, 0)
        self._sums = dict.fromkeys(ARMS, 0.0)

    def add(self, arm: str, value: float) -> None:
        self.counts[arm] += 1
        self._sums[arm] += value
        self._pair(arm, value)

    def mean(self, arm: str) -> float | None:
        return self._sums[arm] / self.counts[arm] if self.counts[arm] else None

    def side_of(self, difference: float) -> Literal["above", "below", None]:
        """Where the whole interval lies, without the cost of finding its ends."""
        if self._evidence(1)(difference) > 0:
            return "above"
        return "below" if self._evidence(-1)(-difference) > 0 else None

    def stored(self) -> dict[str, Any]:
        differences = [*map(list, self._differences.items())]
        state: dict[str, Any] = {
            "unpaired": self._unpaired,
            "counts": self.counts,
            "sums": self._sums,
        }
        state["last_arm"] = self._last_arm
        return state | {"differences": differences, "alpha": self._alpha, "ratio": self._ratio}

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        tally = cls(stored["alpha"], stored["ratio"])
        tally._unpaired = {arm: [*stored["unpaired"][arm]] for arm in ARMS}
        tally.counts = dict(stored["counts"])
        tally._sums = dict(stored["sums"])
        tally._differences = Counter(dict(stored["differences"]))
        tally._last_arm = stored["last_arm"]
        return tally

    def _difference(self, champion: float, challenger: float) -> float:
        if self._ratio is None:
            # Rounded, so that the stored state does not grow with the number of units.
            return round(challenger - champion, 3)
        return float(np.sign(challenger - self._ratio * champion))


def is_uneven(one: int, other: int, alpha: float) -> bool:
    """Whether two counts refute a fair coin. A fair one ever does with probability `alpha`."""
    odds = betaln(one + 10, other + 10) - betaln(10, 10) + (one + other) * math.log(2)
    return bool(odds > -math.log(alpha))


def units_needed(gap: float, variance: float, alpha: float = 0.05) -> int | None:
    """About how many units, in both arms, show a difference that lies `gap` beyond its bound."""
    spread = math.sqrt(2 * max(variance, 0.01))
    outcomes = np.clip([gap - spread, gap + spread], -1, 1)
    growth = np.log1p(STAKES[:, None] * outcomes).mean(1)
    pairs = (math.log(2 / alpha) - LOG_SHARES)[growth > 0] / growth[growth > 0]
    return 2 * math.ceil(pairs.min()) if len(pairs) else None
