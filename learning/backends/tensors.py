"""Sizes and grows the tensors that hold a row for each node or state of a tree."""

from torch import Tensor


def grow_rows(rows: Tensor, capacity: int) -> Tensor:
    """Return a new tensor of `capacity` rows, which begins with `rows`. The rest is not set."""
    larger = rows.new_empty((capacity, *rows.shape[1:]))
    larger[: len(rows)] = rows
    return larger


def round_up(size: int, step: int) -> int:
    """Return the smallest multiple of `step` that is at least `size`."""
    return size + -size % step
