"""Samples many prompts at once from one prefix tree and its key-value cache."""

from collections import Counter

import torch

from learning.sampling.generation import Branch, Generation
from learning.sampling.next_token import draw
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CachingModel


class TreeSampler:
    """Generations may join between steps. The model's weights must not change while it is used."""

    def __init__(
        self, model: CachingModel, stop_tokens: frozenset[int], *, for_gradient: bool = False
    ) -> None:
        self._stop_tokens = stop_tokens
        self._tree = PrefixTree()
        self.forward = model.start_pass(self._tree, for_gradient=for_gradient)
        self.unfinished: list[tuple[Branch, int]] = []
        """Each with its last node."""

    @property
    def busy(self) -> bool:
        return bool(self.unfinished)

    @property
    def size(self) -> int:
        return len(self._tree)

    def start(self, generation: Generation) -> None:
        self.go_on(Branch(generation, generation.count))

    def go_on(self, branch: Branch) -> None:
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
                self.unfinished.append((branch, self._tree.add((token,), node)))

    def _draw(self) -> list[tuple[Branch, int]]:
        """Return the branches with their next tokens, each beside the node that predicted it."""
        drawn = []
        size = self.forward.logit_rows
        for start in range(0, len(self.unfinished), size):
            part = self.unfinished[start : start + size]
            logits = self.forward.logits([node for _, node in part])
            draws = draw([branch for branch, _ in part], logits)
            tokens_of_row = Counter(row for row, *_ in draws)
            for row, token, logprob, count in draws:
                branch, node = part[row]
                if tokens_of_row[row] > 1:
                    branch = branch.fork(count)
                branch.append(token, logprob)
                drawn.append((branch, node))
        return drawn
