"""For architectures that no tree can serve: transformers' own pass and cache, unchanged.

It is correct for any causal model. It shares no prefix in the gradient pass, so it is slow.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.layers import Layers
from learning.backends.lm_head import LmHead, masks_of_rows
from learning.backends.local import LocalBackend, budget_for
from learning.backends.plain_pass import PlainPass, find_cache_support
from learning.backends.protocol import MemorySettings, TokenisedExample
from learning.sampling.masks import apply_masks
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CachedPass

# Each unfinished reply has a whole cache of its own.
_MOST_BRANCHES = 16
_ROUNDING = 0.01


class PlainBackend(LocalBackend):
    name = "plain"

    def __init__(self, model: Any, settings: MemorySettings) -> None:
        super().__init__(model, budget_for(model, settings))
        self.budget.widest = 0
        self.budget.branches = _MOST_BRANCHES
        self._layers = Layers(model, compiled=False)
        self._head = self._chunked_head()
        # cuDNN plans its attention anew for each shape, and here no two passes have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._cache_support = find_cache_support(model)

    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        return PlainPass(self.model, tree, self._cache_support)

    def split(
        self, examples: Sequence[TokenisedExample], tokens: int
    ) -> Iterator[tuple[list[int], int]]:
        """A pass holds prompts of one length, so that its replies' logits lie side by side."""
        positions_of = defaultdict[int, list[int]](list)
        for position, example in enumerate(examples):
            positions_of[len(example.prompt)].append(position)
        for positions in positions_of.values():
            longest = max(len(examples[position].inputs) for position in positions)
            size = max(tokens // longest, 1)
            for start in range(0, len(positions), size):
                part = positions[start : start + size]
                yield part, len(part) * longest

    def pass_logprobs(
        self, examples: Sequence[TokenisedExample], checkpointed_layers: int = 0
    ) -> Tensor:
        self._layers.checkpointed = checkpointed_layers
        longest = max(len(example.reply) for example in examples)
        # No real token sees the padding, which is on the right.
        rows = [[*example.inputs, *[0] * (longest - len(example.reply))] for example in examples]
        predictors = np.concatenate(
            [row * longest + np.arange(len(own.reply)) for row, own in enumerate(examples)]
        )
        if self._head:
            hidden, _ = self._run(rows, longest, with_logits=False)
            return self._head.logprobs(hidden, examples, predictors)
        logits = self._run(rows, longest, with_logits=True)[1][predictors].float()
        if any(example.constraint for example in examples):
            logits = apply_masks(logits, list(masks_of_rows(examples, range(len(logits)))))
        targets = np.concatenate([example.reply for example in examples])
        return logits.log_softmax(-1)[np.arange(len(logits)), targets]

    def _run(
        self, rows: list[list[int]], positions: int, *, with_logits: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the head's input and the logits, at the last positions of row after row."""
        hidden = []

        def take_input(head: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            hidden.append(inputs[0][:, -positions:].flatten(0, 1))
            return inputs[0][:, -positions if with_logits else -1 :]

        ids = torch.tensor(rows, device=self.model.device)
        with self.model.get_output_embeddings().register_forward_pre_hook(take_input):
            output = self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        return hidden[0], output.logits.flatten(0, 1)

    @torch.no_grad()
    def _chunked_head(self) -> LmHead | None:
        """Return None where the model does something to its logits that `Head` does not know."""
        head = LmHead.of(self.model)
        hidden, logits = self._run([[*range(2, 10)]], 8, with_logits=True)
        error = (head.logits(hidden).float() - logits).norm() / logits.float().norm()
        return head if error < _ROUNDING else None
