"""Samples many prompts at once from one prefix tree and its key-value cache."""

from collections import Counter

import torch

from learning.sampling.generation import Branch, Generation
from learning.sampling.next_token import draw_tokens
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CachingModel


class TreeSampler:
    """Gives all its replies one token at each step. Generations may join between steps.

    The model's weights must not change while it is used.
    """

    def __init__(
        self, model: CachingModel, stop_tokens: frozenset[int], *, for_gradient: bool = False
    ) -> None:
        self._stop_tokens = stop_tokens
        self._tree = PrefixTree()
        self.cached_pass = model.start_pass(self._tree, for_gradient=for_gradient)
        self.unfinished: list[tuple[Branch, int]] = []
        """The replies that are under way, each with its last node."""

    @property
    def busy(self) -> bool:
        return bool(self.unfinished)

    @property
    def size(self) -> int:
        return len(self._tree)

    def start(self, generation: Generation) -> None:
        """Add a generation, whose first tokens the next step draws."""
        self.add_branch(Branch(generation, generation.count))

    def add_branch(self, branch: Branch) -> None:
        """Add a branch, which may have got its first tokens in another tree."""
        node = self._tree.add((*branch.generation.prompt, *branch.tokens))
        self.unfinished.append((branch, node))

    @torch.no_grad()
    def step(self) -> None:
        """Give every unfinished reply one more token."""
        # All are drawn before any grows the tree, or each part would run a pass of its own.
        drawn = self._draw()
        self.unfinished = []
        for branch, node in drawn:
            token = branch.tokens[-1]
            finished = token in self._stop_tokens or branch.has_stop_string
            if finished or len(branch.tokens) >= branch.generation.max_tokens:
                branch.generation.rollouts.append(branch.rollout(finished=finished))
            else:
                child = self._tree.add((token,), node)
                self.unfinished.append((branch, child))

    def _draw(self) -> list[tuple[Branch, int]]:
        """Return the branches with their next tokens, each beside the node that predicted it."""
        drawn = []
        size = self.cached_pass.logit_rows
        for start in range(0, len(self.unfinished), size):
            part = self.unfinished[start : start + size]
            logits = self.cached_pass.logits([node for _, node in part])
            draws = draw_tokens([branch for branch, _ in part], logits)

            draws_per_row = Counter(draw.row for draw in draws)
            for draw in draws:
                branch, node = part[draw.row]
                if draws_per_row[draw.row] > 1:
                    branch = branch.fork(draw.samples)
                branch.append(draw.token, draw.logprob)
                drawn.append((branch, node))
        return drawn
