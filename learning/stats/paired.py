from collections.abc import Sequence

import numpy as np
from scipy.stats import t


def paired_interval(differences: Sequence[float], alpha: float = 0.05) -> tuple[float, float]:
    """An interval for the mean of differences in [-1, 1].

    It is a t interval with one made-up win and one made-up loss added, as in Bonett and Price's
    interval for paired proportions. Without them, a few equal differences would look certain.
    """
    padded = np.array([*differences, -1.0, 1.0])
    reach = t.ppf(1 - alpha / 2, len(padded) - 1) * padded.std(ddof=1) / np.sqrt(len(padded))
    return max(-1.0, float(padded.mean() - reach)), min(1.0, float(padded.mean() + reach))
