"""For architectures that no tree can serve: transformers' own pass and cache, unchanged.

It is correct for any causal model. It shares no prefix in the gradient pass, so it is slow.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from learning.backends.head import masks_of_rows
from learning.backends.layers import Layers
from learning.backends.local import LocalBackend, budget_for
from learning.backends.packing import micro_batches, share_nothing
from learning.backends.protocol import Example, MemorySettings
from learning.sampling.masks import apply_masks
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CachedPass

# Each unfinished reply has a whole cache of its own.
_MOST_BRANCHES = 16


class PlainBackend(LocalBackend):
    name = "plain"

    def __init__(self, model: Any, settings: MemorySettings) -> None:
        super().__init__(model, budget_for(model, settings))
        self.budget.widest = 0
        self.budget.branches = _MOST_BRANCHES
        self._layers = Layers(model, compiled=False)
        # cuDNN plans its attention anew for each shape, and here no two passes have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)

    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        return _PlainPass(self.model, tree)

    def split(self, examples: Sequence[Example], tokens: int) -> Iterator[tuple[list[int], int]]:
        return micro_batches(examples, tokens, share_nothing)

    def pass_logprobs(self, examples: Sequence[Example], checkpointed_layers: int = 0) -> Tensor:
        self._layers.checkpointed = checkpointed_layers
        found = []
        for _, same_length in groupby(examples, lambda example: len(example.prompt)):
            batch = list(same_length)
            for row, example in zip(self._reply_logits(batch).unbind(), batch, strict=True):
                positions = range(len(example.reply))
                logits = row[: len(positions)].float()
                if example.constraint:
                    logits = apply_masks(logits, list(masks_of_rows([example], positions)))
                found.append(logits.log_softmax(-1)[positions, example.reply])
        return torch.cat(found)

    def _reply_logits(self, examples: list[Example]) -> Tensor:
        """Return [examples, longest reply, vocabulary]. No real token sees the padding."""
        positions = max(len(example.reply) for example in examples)
        rows = [[*example.inputs, *[0] * (positions - len(example.reply))] for example in examples]
        ids = torch.tensor(rows, device=self.model.device)
        output = self.model(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            use_cache=False,
            logits_to_keep=positions,
        )
        logits: Tensor = output.logits[:, -positions:]
        return logits


class _PlainPass:
    """Keeps transformers' cache for each node that was last asked for, and copies it at a fork."""

    logit_rows = 1 << 16

    def __init__(self, model: Any, tree: PrefixTree) -> None:
        self._model = model
        self._tree = tree
        self._caches: dict[int, Any] = {}
        self.computed = 0

    def reserve(self, nodes: int) -> None:
        pass

    @torch.no_grad()
    def logits(self, nodes: list[int]) -> Tensor:
        earlier = self._caches
        self._caches = {}
        children = Counter(self._tree.parents[node] for node in set(nodes))
        logits = {}
        for node in dict.fromkeys(nodes):
            parent = self._tree.parents[node]
            children[parent] -= 1
            cache = earlier.get(parent)
            if children[parent]:
                cache = copy.deepcopy(cache)
            tokens = self._tree.path(node) if cache is None else [self._tree.tokens[node]]
            output = self._model(
                input_ids=torch.tensor([tokens], device=self._model.device),
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            self._caches[node] = output.get("cache")
            logits[node] = output.logits[0, -1]
        self.computed = len(self._tree)
        return torch.stack([logits[node] for node in nodes])
