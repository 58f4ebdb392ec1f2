"""Reads the figures that a sender or a provider reports about a call."""

from collections.abc import Mapping

_MAX_AMOUNT = 10**15


def reported_amount(usage: Mapping[str, object], name: str) -> float | None:
    """Return a cost or a count of tokens, or None if it is absent or cannot be one.

    Usage is stored as it was sent, so it may hold text, or a number that overflows a float.
    """
    amount = usage.get(name)
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        return None
    return amount if 0 <= amount <= _MAX_AMOUNT else None
