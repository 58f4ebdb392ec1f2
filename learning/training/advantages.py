"""GRPO's advantages, as pure functions. Each array has one entry for each distinct rollout."""

import numpy as np
from numpy.typing import NDArray

from learning.training.config import Scaling

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_GAP_BETWEEN_TIERS = 0.1


def ranked_rewards(rewards: Floats, finished: Flags, vetoed: Flags) -> Floats:
    """Lower a group's rewards just enough that finished > cut off > vetoed."""
    # Vetoed rollouts tie. Otherwise a group of nothing else would train the policy towards the
    # best-paid way to be vetoed.
    lowest_vetoed = rewards[vetoed].min(initial=np.inf)
    rewards = np.where(vetoed, lowest_vetoed, rewards)

    higher_tiers = finished & ~vetoed
    cut_off = ~finished & ~vetoed
    for tier in (cut_off, vetoed):
        if higher_tiers.any() and tier.any():
            overlap = rewards[tier].max() - rewards[higher_tiers].min()
            rewards[tier] -= max(0.0, overlap + _GAP_BETWEEN_TIERS)
        higher_tiers = higher_tiers | tier
    return rewards


def advantages(
    rewards: Floats,
    counts: Floats,
    *,
    scaling: Scaling,
    min_spread: float,
    keep_rare_differences: bool = False,
) -> Floats | None:
    """Return a group's centred and scaled rewards, or None if they hardly differ.

    `counts` says how many equal samples each rollout stands for. A group in which only a few of
    many samples differ is skipped too, unless `keep_rare_differences` is set.
    """
    if len(rewards) < 2 or np.ptp(rewards) < min_spread:
        return None

    centred: Floats = rewards - np.average(rewards, weights=counts)
    scaled: Floats = centred / _scale(centred, counts, scaling)

    mean_size = np.average(np.abs(scaled), weights=counts)
    if keep_rare_differences or mean_size >= min_spread:
        return scaled
    return None


def best_only_advantages(rewards: Floats, counts: Floats, *, min_spread: float) -> Floats | None:
    """Share a group's whole advantage among its best rollouts, or return None with no spread.

    The others get 0. Each of those has unlikely tokens of its own, and pushing them down adds more
    noise to the gradient than signal.
    """
    if len(rewards) < 2 or np.ptp(rewards) < min_spread:
        return None

    is_best = np.isclose(rewards, rewards.max())
    share_of_best = np.average(is_best, weights=counts)
    return np.asarray(is_best / share_of_best)


def _scale(centred: Floats, counts: Floats, scaling: Scaling) -> float:
    match scaling:
        case "mean":
            # This is the mean's height above the lowest reward, so a rare success counts fully.
            return float(-centred.min())
        case "std":
            variance = np.average(centred**2, weights=counts)
            return float(np.sqrt(variance))
        case "none":
            return 1.0
