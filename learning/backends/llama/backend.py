"""The backend on the hand-written decoder. Its gradient can reuse the sampler's forward pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.budget import Budget
from learning.backends.footprint import Footprint
from learning.backends.llama.decoder import fuse_weights, kept_per_node, normalised
from learning.backends.llama.tree_pass import TreePass
from learning.backends.lm_head import LmHead
from learning.backends.local import LocalBackend
from learning.backends.loss import total_loss
from learning.backends.packing import Integers
from learning.backends.protocol import (
    LossSettings,
    MemorySettings,
    TokenisedExample,
    TrainingSample,
)
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CacheBudget, CachedPass


class LlamaBackend(LocalBackend):
    name = "llama"

    def __init__(self, model: Any, settings: MemorySettings) -> None:
        fuse_weights(model)
        itemsize = model.dtype.itemsize
        footprint = Footprint.of(model, itemsize, compiled=True)
        node_bytes = kept_per_node(model.config) * itemsize
        super().__init__(model, Budget.for_cpu(settings, footprint, node_bytes))
        self._head = LmHead.of(model)
        self.sampled: TreePass | None = None
        """The pass that sampled the replies of the next gradient, under the same weights."""

    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        self.forget_pass()
        forward = TreePass(self.model, tree, "products" if for_gradient else "nothing")
        self.sampled = forward if for_gradient else None
        return forward

    def forget_pass(self) -> None:
        if self.sampled:
            self.sampled.stop_keeping()
        self.sampled = None

    def cache_budget(self, prompts: Sequence[tuple[int, ...]]) -> CacheBudget:
        return replace(super().cache_budget(prompts), kept_nodes=self.budget.widest)

    def gradient_tokens(self, examples: Sequence[TokenisedExample]) -> int:
        return max(super().gradient_tokens(examples), self.budget.widest if self.sampled else 0)

    def pass_logprobs(
        self, examples: Sequence[TokenisedExample], checkpointed_layers: int = 0
    ) -> Tensor:
        tree, predictors = _tree_of(examples)
        outputs = TreePass(self.model, tree).outputs([*range(len(tree))])
        return self._logprobs(outputs, examples, predictors)

    def add_gradient(
        self, samples: Sequence[TrainingSample], loss: LossSettings, checkpointed_layers: int
    ) -> Tensor:
        examples = [sample.example for sample in samples]
        tree, predictors = _tree_of(examples)
        forward = self._sampled_pass_with(tree) or TreePass(
            self.model, tree, "inputs" if checkpointed_layers else "products"
        )
        outputs = forward.outputs(forward.tree.nodes_of(tree)).clone().requires_grad_()
        value = total_loss(self._logprobs(outputs, examples, predictors), samples, loss)
        [gradient] = torch.autograd.grad(value, outputs)
        forward.backward(tree, gradient)
        return value.detach()

    def _sampled_pass_with(self, tree: PrefixTree) -> TreePass | None:
        with suppress(KeyError):
            if self.sampled and self.sampled.tree.nodes_of(tree):
                return self.sampled
        return None

    def _logprobs(
        self, outputs: Tensor, examples: Sequence[TokenisedExample], predictors: Integers
    ) -> Tensor:
        hidden = normalised(self.model.get_decoder().norm, outputs)
        return self._head.logprobs(hidden, examples, predictors)


def _tree_of(examples: Sequence[TokenisedExample]) -> tuple[PrefixTree, Integers]:
    """Return the examples' tree, and the node that predicts each reply token."""
    tree = PrefixTree()
    predictors = []
    for example in examples:
        predictors.append(tree.add(example.prompt))
        for token in example.reply[:-1]:
            predictors.append(tree.add([token], predictors[-1]))
    return tree, np.array(predictors)
