"""What the training loop asks of a sampler, and what the in-process sampler asks of a model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from learning.sampling.generation import Generation
from learning.sampling.prefix_tree import PrefixTree


class Sample(Protocol):
    """The function that a sampler's session gives."""

    def __call__(
        self, generations: Sequence[Generation], *, continued: bool = False
    ) -> Sequence[Generation]:
        """Return the generations, or copies of them, with their rollouts.

        `continued` says that later calls will extend these prompts, as an episode's turns do.
        """


class Sampler(Protocol):
    """Turns prompts into token ids with their log-probabilities."""

    @property
    def is_remote(self) -> bool:
        """Tell whether a session has a copy of the weights, and so may run during an update."""

    def session(self, *, for_gradient: bool = False) -> AbstractContextManager[Sample]:
        """Sample under the weights of the time of this call.

        `for_gradient` says that the next gradient is of these rollouts, under the same weights.
        """


class CachedPass(Protocol):
    """Runs a growing prefix tree through a model, and computes each node once."""

    computed: int
    """How many of the tree's nodes have been computed."""
    logit_rows: int
    """How many rows of logits to ask for at a time."""

    def reserve(self, nodes: int) -> None:
        """Expect the tree to grow to this size."""

    def logits(self, nodes: list[int]) -> Tensor:
        """Return the logits of the token after each node: [nodes, vocabulary]."""


@dataclass(frozen=True)
class CacheBudget:
    """How much one tree may hold while it is sampled."""

    prompt_nodes: int
    nodes: int
    """The nodes of the prompts and the replies together."""
    branches: int
    """Unfinished replies. In linear attention, each has a state of its own."""
    reusable_nodes: int = 0
    """Up to this size, a pass can save its activations, for the gradient to reuse."""


class CachingModel(Protocol):
    """What the in-process sampler needs of a backend."""

    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        """Begin a pass over a tree, which the caller goes on adding to."""

    def forget_pass(self) -> None:
        """Let go of what the last pass keeps for the gradient."""

    def cache_budget(self, prompts: Sequence[tuple[int, ...]]) -> CacheBudget:
        """Return the limits of a tree in which these prompts are sampled."""

    def recover_from(self, error: Exception, *, while_sampling: bool = False) -> None:
        """Prepare for another try, as by lowering a budget if memory ran out, or else raise."""
