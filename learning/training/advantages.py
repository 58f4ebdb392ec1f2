"""GRPO's advantages, as pure functions."""

import numpy as np
from numpy.typing import NDArray

from learning.training.config import Scaling

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_DEMOTION = 0.1


def ranked_rewards(rewards: Floats, finished: Flags, vetoed: Flags) -> Floats:
    """Lower a group's rewards just enough that finished > cut off > vetoed. All are [rollouts]."""
    # Vetoed rollouts tie, or a group of nothing else would teach the best-paid way to be vetoed.
    rewards = np.where(vetoed, rewards[vetoed].min(initial=np.inf), rewards)
    above = finished & ~vetoed
    for tier in (~finished & ~vetoed, vetoed):
        if above.any() and tier.any():
            rewards[tier] -= max(0.0, rewards[tier].max() - rewards[above].min() + _DEMOTION)
        above = above | tier
    return rewards


def advantages(
    rewards: Floats, counts: Floats, *, scaling: Scaling, min_spread: float, urgent: bool = False
) -> Floats | None:
    """Centred and scaled rewards, [rollouts], or None for a group with nothing to teach.

    "mean" divides by the mean's height above the lowest reward, so a rare success counts fully.
    An `urgent` group is kept even where only a few of its samples differ.
    """
    if len(rewards) < 2 or np.ptp(rewards) < min_spread:
        return None
    centred: Floats = rewards - np.average(rewards, weights=counts)
    scale = {
        "mean": -centred.min(),
        "std": np.sqrt(np.average(centred**2, weights=counts)),
        "none": 1.0,
    }[scaling]
    scaled: Floats = centred / scale
    return scaled if urgent or np.average(np.abs(scaled), weights=counts) >= min_spread else None
