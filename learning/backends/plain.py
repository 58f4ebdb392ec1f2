"""The backend for models that cannot run as a prefix tree: transformers' own pass, unchanged.

It is correct for any causal model. It shares no prefix in the gradient pass, so it is slow.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.layers import LayerRunner
from learning.backends.lm_head import LmHead, masks_of_rows
from learning.backends.local import LocalBackend, budget_for
from learning.backends.plain_pass import PlainPass, find_cache_support
from learning.backends.protocol import MemorySettings, TokenisedExample
from learning.sampling.masks import apply_masks
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CachedPass

# Each unfinished reply has a whole cache of its own.
_MAX_BRANCHES = 16
_HEAD_TOLERANCE = 0.01
_PADDING_TOKEN = 0


class PlainBackend(LocalBackend):
    """Runs whole sequences in padded batches."""

    name = "plain"

    def __init__(self, model: Any, settings: MemorySettings) -> None:
        super().__init__(model, budget_for(model, settings))
        self.budget.max_tokens = 0
        self.budget.branches = _MAX_BRANCHES
        self._layers = LayerRunner(model, compiled=False)
        self._head = self._chunked_head()
        # cuDNN plans its attention anew for each shape, and here no two passes have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._cache_support = find_cache_support(model)

    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        return PlainPass(self.model, tree, self._cache_support)

    def split(
        self, examples: Sequence[TokenisedExample], tokens: int
    ) -> Iterator[tuple[list[int], int]]:
        """Give a pass prompts of one length, so that its replies' logits lie side by side."""
        by_prompt_length = defaultdict[int, list[int]](list)
        for position, example in enumerate(examples):
            by_prompt_length[len(example.prompt)].append(position)

        for positions in by_prompt_length.values():
            longest = max(len(examples[position].inputs) for position in positions)
            batch_size = max(tokens // longest, 1)
            for start in range(0, len(positions), batch_size):
                batch = positions[start : start + batch_size]
                yield batch, len(batch) * longest

    def pass_logprobs(
        self, examples: Sequence[TokenisedExample], checkpointed_layers: int = 0
    ) -> Tensor:
        self._layers.checkpointed = checkpointed_layers
        longest_reply = max(len(example.reply) for example in examples)
        rows = []
        row_predictors = []
        for row, example in enumerate(examples):
            # No real token sees the padding, which is on the right.
            padding = [_PADDING_TOKEN] * (longest_reply - len(example.reply))
            rows.append([*example.inputs, *padding])
            row_predictors.append(row * longest_reply + np.arange(len(example.reply)))
        predictors = np.concatenate(row_predictors)

        if self._head:
            hidden, _ = self._run(rows, longest_reply, with_logits=False)
            return self._head.logprobs(hidden, examples, predictors)

        _, logits = self._run(rows, longest_reply, with_logits=True)
        logits = logits[predictors].float()
        if any(example.constraint for example in examples):
            masks = masks_of_rows(examples, range(len(logits)))
            logits = apply_masks(logits, list(masks))
        targets = np.concatenate([example.reply for example in examples])
        return logits.log_softmax(-1)[np.arange(len(logits)), targets]

    def _run(
        self, rows: list[list[int]], positions: int, *, with_logits: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the head's input and the logits at each row's last `positions` tokens.

        They are [rows * positions, hidden] and [rows * positions, vocabulary]. Without
        `with_logits`, the model's head gets only one token of each row, to save memory.
        """
        head_inputs = []

        def take_input(head: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            hidden = inputs[0]
            head_inputs.append(hidden[:, -positions:].flatten(0, 1))
            logit_positions = positions if with_logits else 1
            return hidden[:, -logit_positions:]

        input_ids = torch.tensor(rows, device=self.model.device)
        with self.model.get_output_embeddings().register_forward_pre_hook(take_input):
            output = self.model(
                input_ids=input_ids,
                attention_mask=torch.ones_like(input_ids),
                use_cache=False,
            )
        return head_inputs[0], output.logits.flatten(0, 1)

    @torch.no_grad()
    def _chunked_head(self) -> LmHead | None:
        """Return the head, or None if the model changes its logits in a way that `LmHead` lacks."""
        head = LmHead.of(self.model)
        tokens = list(range(2, 10))
        hidden, expected = self._run([tokens], len(tokens), with_logits=True)
        difference = head.logits(hidden).float() - expected
        error = difference.norm() / expected.float().norm()
        return head if error < _HEAD_TOLERANCE else None
