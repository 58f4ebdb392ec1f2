"""For architectures that the tree cannot serve: transformers' own pass, on whole sequences.

It shares and caches nothing, so it is correct for any causal model, and slow.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from learning.rollout.prefix_tree import PrefixTree

_TOKENS_PER_PASS = 2048


def last_logits(model: Any, rows: Sequence[Sequence[int]], positions: int) -> Tensor:
    """[rows, positions, vocabulary]. Padding is on the right, where no real token sees it."""
    longest = max(map(len, rows))
    ids = torch.tensor([[*row, *[0] * (longest - len(row))] for row in rows], device=model.device)
    output = model(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        use_cache=False,
        logits_to_keep=positions,
    )
    logits: Tensor = output.logits[:, -positions:]
    return logits


class PaddedPass:
    def __init__(self, model: Any, tree: PrefixTree) -> None:
        self._model, self.tree, self.computed = model, tree, 0

    def logits(self, nodes: list[int]) -> Tensor:
        found, depth_of = dict[int, Tensor](), self.tree.depths.__getitem__
        for depth, equally_long in groupby(sorted(set(nodes), key=depth_of), depth_of):
            waiting, size = list(equally_long), max(1, _TOKENS_PER_PASS // (depth + 1))
            for start in range(0, len(waiting), size):
                some = waiting[start : start + size]
                logits = last_logits(self._model, [self.tree.path(node) for node in some], 1)
                found.update(zip(some, logits[:, 0], strict=True))
        self.computed = len(self.tree)
        return torch.stack([found[node] for node in nodes])
