"""95% confidence intervals for a pass rate."""

import math

Z_95 = 1.959964
"""The number of standard errors that a two-sided 95% interval reaches to each side."""


def proportion_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a count of successes."""
    # scipy.stats is slow to import, and the web process imports this module as it starts.
    from scipy.stats import binomtest

    interval = binomtest(successes, trials).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for the mean of `count` values in [0, 1].

    scipy's takes only a whole number of successes. Values between 0 and 1 vary less than passes
    and failures with the same mean, so for them this interval errs on the wide side.
    """
    shrinkage = Z_95**2 / count
    variance = share * (1 - share)
    centre = share + shrinkage / 2
    half_width = Z_95 * math.sqrt((variance + shrinkage / 4) / count)
    low = (centre - half_width) / (1 + shrinkage)
    high = (centre + half_width) / (1 + shrinkage)
    return low, high
