"""A problem's rate before and after a release, and the tests that close it and open it again.

The tests are repeated whenever ratings arrive, so each is an e-process: the likelihood under a
Jeffreys mixture, over the highest likelihood that the null hypothesis allows. By Ville's
inequality, a true null is ever rejected with a probability of at most `ALPHA`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from learning.stats.intervals import wilson_interval

ALPHA = 0.05
REMAINING_SHARE = 0.25
"""A problem counts as gone when no more than this share of its earlier rate is left."""

# A long quiet spell would hide a relapse, so the latest ratings are also tested by themselves.
_RELAPSE_WINDOWS = (30, 150, 750, 4000)


class Rate(NamedTuple):
    """How many rated conversations showed a problem."""

    failures: int
    rated: int

    @property
    def share(self) -> float:
        return self.failures / self.rated if self.rated else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        if not self.rated:
            return 0.0, 1.0
        low, high = wilson_interval(self.share, self.rated)
        return max(low, 0.0), min(high, 1.0)


def change_interval(before: Rate, after: Rate) -> tuple[float, float]:
    """Return Newcombe's 95% interval for the rate after, minus the rate before."""
    before_low, before_high = before.interval
    after_low, after_high = after.interval
    change = after.share - before.share
    low = change - math.hypot(after.share - after_low, before_high - before.share)
    high = change + math.hypot(after_high - after.share, before.share - before_low)
    return low, high


def with_hidden_failures(after: Rate, *, unclear_before: Rate, unclear_after: Rate) -> Rate:
    """Add to a rate any rise in the failures that say too little to be matched with the problem.

    Otherwise a problem would seem to go when people merely stop writing notes.
    """
    expected = unclear_before.share * unclear_after.rated
    excess = max(0, round(unclear_after.failures - expected))
    return Rate(after.failures + excess, after.rated)


def has_gone(before: Rate, after: Rate) -> bool:
    """Say whether the rate is shown to have fallen, and little of it is left."""
    if not before.failures or not after.rated or after.share > REMAINING_SHARE * before.share:
        return False
    pooled = Rate(before.failures + after.failures, before.rated + after.rated)
    log_evidence = (
        _log_mixture(before) + _log_mixture(after) - _log_likelihood(pooled, pooled.share)
    )
    return log_evidence >= -math.log(ALPHA)


def persists(before: Rate, after: Rate, alpha: float = ALPHA) -> bool:
    """Say whether the rate is shown to be above what `has_gone` allows."""
    limit = REMAINING_SHARE * before.share
    if not limit or after.share <= limit:
        return False
    return _log_mixture(after) - _log_likelihood(after, limit) >= -math.log(alpha)


def relapse(before: Rate, outcomes: Sequence[bool]) -> Rate | None:
    """Return the latest rate if it shows that the problem is back.

    `outcomes` says of each conversation since the closing, oldest first, whether it showed it.
    """
    for size in _RELAPSE_WINDOWS:
        latest = outcomes[-size:]
        rate = Rate(sum(latest), len(latest))
        if persists(before, rate, ALPHA / len(_RELAPSE_WINDOWS)):
            return rate
    return None


def _log_likelihood(rate: Rate, chance: float) -> float:
    passes = rate.rated - rate.failures
    return rate.failures * math.log(chance) + passes * math.log1p(-chance)


def _log_mixture(rate: Rate) -> float:
    """Return the log likelihood, averaged over a Beta(1/2, 1/2) prior on the chance."""
    passes = rate.rated - rate.failures
    log_gammas = math.lgamma(rate.failures + 0.5) + math.lgamma(passes + 0.5)
    return log_gammas - math.lgamma(rate.rated + 1) - math.log(math.pi)
