"""The confidence interval of the offline comparison, in which both models answer each task."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def paired_interval(differences: Sequence[float], alpha: float = 0.05) -> tuple[float, float]:
    """Return an interval for the mean of differences in [-1, 1].

    It is a t interval with one made-up win and one made-up loss added, as in Bonett and Price's
    interval for paired proportions. Without them, a few equal differences would look certain.
    """
    padded = np.array([*differences, -1.0, 1.0])
    low, high = stats.t.interval(
        confidence=1 - alpha,
        df=len(padded) - 1,
        loc=padded.mean(),
        scale=padded.std(ddof=1) / np.sqrt(len(padded)),
    )
    return max(-1.0, float(low)), min(1.0, float(high))
