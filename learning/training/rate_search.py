"""Finds the warm start's learning rate by a few short trials."""

from collections.abc import Callable

TRIAL_STEPS = 12
USUAL_TRIALS = 3
TRIAL_EXAMPLES = 48
"""The validation examples on which each trial's loss is measured."""

_MAX_DOUBLINGS = 2
# A short trial says little, so only a clear gain moves the rate from its default.
_MIN_FALL_IN_LOSS = 0.05


def search_rate(default: float, loss_after_trial: Callable[[float], float]) -> float:
    """Double the rate for as long as the loss falls, or else halve it for as long as it does."""
    best_rate = default
    lowest_loss = loss_after_trial(default)

    for factor in (2, 1 / 2):
        for _ in range(_MAX_DOUBLINGS):
            rate = best_rate * factor
            loss = loss_after_trial(rate)
            if not loss < (1 - _MIN_FALL_IN_LOSS) * lowest_loss:
                break
            best_rate = rate
            lowest_loss = loss
        if best_rate != default:
            break
    return best_rate
