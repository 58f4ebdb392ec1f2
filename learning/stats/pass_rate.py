"""Pass rates from repeated samples of each task."""

from collections.abc import Sequence
from statistics import fmean

from learning.stats.agreement import wilson_interval


def rate(by_task: Sequence[float]) -> dict[str, object] | None:
    """Tasks are the independent units. For values in [0, 1], Wilson's interval is a safe one."""
    if not by_task:
        return None
    mean = fmean(by_task)
    low, high = wilson_interval(mean, len(by_task))
    return {"mean": mean, "interval": [max(low, 0), min(high, 1)], "tasks": len(by_task)}
