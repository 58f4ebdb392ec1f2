"""Statistics for the gate. `SequentialComparison` is public."""

from learning.stats.sequential import SequentialComparison

__all__ = ["SequentialComparison"]
