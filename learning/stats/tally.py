"""A sequential comparison that can be stored, with the other statistics that a live test needs."""

import math
from collections import Counter
from typing import Literal, Self

import numpy as np

from learning.stats.sequential import LOG_SHARES, STAKES, SequentialComparison
from learning.types.records import Record

ARMS = ("champion", "challenger")

# An unfair coin's bias is given a Beta prior with this count on each side.
_PRIOR_COUNT = 10
_MIN_VARIANCE = 0.01


class TallyState(Record):
    """All that a `Tally` needs to go on. Each dict is keyed by arm."""

    alpha: float
    ratio: float | None
    counts: dict[str, int]
    sums: dict[str, float]
    unpaired: dict[str, list[float]]
    last_arm: str
    differences: list[tuple[float, int]]
    """Each distinct difference, with the number of pairs that had it."""


class Tally(SequentialComparison):
    """A sequential comparison that also keeps each arm's count and mean.

    With `ratio`, values may have any size, as latencies do. A pair then counts only by whether the
    challenger's value is above or below `ratio` times the champion's.
    """

    def __init__(self, alpha: float = 0.05, ratio: float | None = None) -> None:
        super().__init__(alpha)
        self._ratio = ratio
        self.counts = dict.fromkeys(ARMS, 0)
        self._sums = dict.fromkeys(ARMS, 0.0)

    @classmethod
    def from_state(cls, state: TallyState) -> Self:
        """Return a tally that goes on from a stored state, and shares no list with it."""
        tally = cls(state.alpha, state.ratio)
        tally.counts = dict(state.counts)
        tally._sums = dict(state.sums)
        tally._unpaired = {arm: list(state.unpaired[arm]) for arm in ARMS}
        tally._last_arm = state.last_arm
        tally._differences = Counter(dict(state.differences))
        return tally

    def state(self) -> TallyState:
        return TallyState(
            alpha=self._alpha,
            ratio=self._ratio,
            counts=self.counts,
            sums=self._sums,
            unpaired=self._unpaired,
            last_arm=self._last_arm,
            differences=list(self._differences.items()),
        )

    @property
    def units(self) -> int:
        """The number of values in both arms together."""
        return sum(self.counts.values())

    def add(self, arm: str, value: float) -> None:
        self.counts[arm] += 1
        self._sums[arm] += value
        self._pair(arm, value)

    def mean(self, arm: str) -> float | None:
        if not self.counts[arm]:
            return None
        return self._sums[arm] / self.counts[arm]

    def side_of(self, difference: float) -> Literal["above", "below", None]:
        """Say on which side of `difference` the whole interval lies, without finding its ends."""
        if self._evidence(sign=1)(difference) > 0:
            return "above"
        if self._evidence(sign=-1)(-difference) > 0:
            return "below"
        return None

    def _difference(self, champion: float, challenger: float) -> float:
        if self._ratio is None:
            # It is rounded so that the stored state does not grow with the number of units.
            return round(challenger - champion, 3)
        return float(np.sign(challenger - self._ratio * champion))


def is_uneven(one: int, other: int, alpha: float) -> bool:
    """Say whether two counts refute a fair coin.

    However often this is asked, a fair coin is ever refuted with probability at most `alpha`.
    """
    # scipy is slow to import, and every process imports this module as it starts.
    from scipy.special import betaln

    log_if_unfair = betaln(one + _PRIOR_COUNT, other + _PRIOR_COUNT)
    log_if_unfair -= betaln(_PRIOR_COUNT, _PRIOR_COUNT)
    log_if_fair = -(one + other) * math.log(2)
    return bool(log_if_unfair - log_if_fair > -math.log(alpha))


def units_needed(gap: float, variance: float, alpha: float = 0.05) -> int | None:
    """Estimate how many units, in both arms, show a difference that lies `gap` beyond its bound.

    Return None if no number of units would.
    """
    pair_deviation = math.sqrt(2 * max(variance, _MIN_VARIANCE))
    payoffs = np.clip([gap - pair_deviation, gap + pair_deviation], -1, 1)
    log_growth = np.log1p(STAKES[:, None] * payoffs).mean(axis=1)

    grows = log_growth > 0
    if not grows.any():
        return None
    log_growth_needed = math.log(2 / alpha) - LOG_SHARES
    pairs_by_stake = log_growth_needed[grows] / log_growth[grows]
    return 2 * math.ceil(float(pairs_by_stake.min()))
