"""The backend on the hand-written decoder. Its gradient can reuse the sampler's forward pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.budget import Budget
from learning.backends.footprint import Footprint
from learning.backends.llama.decoder import activations_per_node, apply_norm, fuse_weights
from learning.backends.llama.tree_pass import Saving, TreePass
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
    """Runs Llama, Mistral, Qwen2 and Qwen3 on a CPU."""

    name = "llama"

    def __init__(self, model: Any, settings: MemorySettings) -> None:
        fuse_weights(model)
        itemsize = model.dtype.itemsize
        footprint = Footprint.of(model, itemsize, compiled=True)
        node_bytes = activations_per_node(model.config) * itemsize
        super().__init__(model, Budget.for_cpu(settings, footprint, node_bytes))
        self._head = LmHead.of(model)
        self.sampling_pass: TreePass | None = None
        """The pass that sampled the replies of the next gradient, under the same weights."""

    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        self.forget_pass()
        if not for_gradient:
            return TreePass(self.model, tree)
        self.sampling_pass = TreePass(self.model, tree, saving="products")
        return self.sampling_pass

    def forget_pass(self) -> None:
        if self.sampling_pass:
            self.sampling_pass.stop_saving()
        self.sampling_pass = None

    def cache_budget(self, prompts: Sequence[tuple[int, ...]]) -> CacheBudget:
        budget = super().cache_budget(prompts)
        return replace(budget, reusable_nodes=self.budget.max_tokens)

    def gradient_tokens(self, examples: Sequence[TokenisedExample]) -> int:
        tokens = super().gradient_tokens(examples)
        if self.sampling_pass:
            # The memory is already spent on what the sampler saved.
            return max(tokens, self.budget.max_tokens)
        return tokens

    def pass_logprobs(
        self, examples: Sequence[TokenisedExample], checkpointed_layers: int = 0
    ) -> Tensor:
        tree, predictors = _build_tree(examples)
        outputs = TreePass(self.model, tree).outputs(list(range(len(tree))))
        return self._logprobs(outputs, examples, predictors)

    def add_gradient(
        self, samples: Sequence[TrainingSample], loss: LossSettings, checkpointed_layers: int
    ) -> Tensor:
        examples = [sample.example for sample in samples]
        tree, predictors = _build_tree(examples)
        tree_pass = self._sampled_pass_with(tree)
        if tree_pass is None:
            saving: Saving = "inputs" if checkpointed_layers else "products"
            tree_pass = TreePass(self.model, tree, saving)

        # Autograd goes only as far as the last layer's outputs. The pass does the rest.
        nodes = tree_pass.tree.nodes_of(tree)
        outputs = tree_pass.outputs(nodes).clone().requires_grad_()
        logprobs = self._logprobs(outputs, examples, predictors)
        value = total_loss(logprobs, samples, loss)
        [gradient] = torch.autograd.grad(value, outputs)
        tree_pass.backward(tree, gradient)
        return value.detach()

    def _sampled_pass_with(self, tree: PrefixTree) -> TreePass | None:
        """Return the sampler's pass, if it has computed every path of `tree`."""
        if self.sampling_pass is None:
            return None
        try:
            nodes = self.sampling_pass.tree.nodes_of(tree)
        except KeyError:
            return None
        return self.sampling_pass if nodes else None

    def _logprobs(
        self, outputs: Tensor, examples: Sequence[TokenisedExample], predictors: Integers
    ) -> Tensor:
        hidden = apply_norm(self.model.get_decoder().norm, outputs)
        return self._head.logprobs(hidden, examples, predictors)


def _build_tree(examples: Sequence[TokenisedExample]) -> tuple[PrefixTree, Integers]:
    """Return the examples' tree, and the node that predicts each reply token."""
    tree = PrefixTree()
    predictors = []
    for example in examples:
        node = tree.add(example.prompt)
        predictors.append(node)
        for token in example.reply[:-1]:
            node = tree.add([token], node)
            predictors.append(node)
    return tree, np.array(predictors)
