"""Limits that the backends share with the web process, which imports no torch."""

SMALLEST_BUDGET = 16
"""The fewest tokens in a gradient pass."""
CPU_BUDGET = 1024
"""The default on a CPU, whose caches a larger pass would leave."""
