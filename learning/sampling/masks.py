"""Constraints on sampling, which say at each step which tokens may come next.

A constraint is an immutable value that can be pickled. The sampler and the gradient pass each walk
a reply through its states, and so see the same masks.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from learning.hardware import to_device

Mask = NDArray[np.bool_]
"""True for each token that may come next. Tokens past its end may not."""


class ConstraintState(Protocol):
    """How far a reply has come within its constraint."""

    def allowed(self) -> Mask:
        """Return the tokens that may come next."""

    def after(self, token: int) -> "ConstraintState":
        """Return the state after one more token. This state stays as it is."""


class Constraint(Protocol):
    """A rule that a whole reply must follow."""

    def start(self) -> ConstraintState:
        """Return the state before the reply's first token."""


def apply_masks(logits: Tensor, masks: Sequence[Mask | None]) -> Tensor:
    """Return logits [rows, vocabulary] with minus infinity for all that each row's mask forbids."""
    vocabulary = logits.shape[1]
    forbidden = np.zeros((len(masks), vocabulary), dtype=bool)
    for row, mask in zip(forbidden, masks, strict=True):
        if mask is not None:
            row[: len(mask)] = ~mask[:vocabulary]
            row[len(mask) :] = True
    return logits.masked_fill(to_device(forbidden, logits.device), -math.inf)
