"""The output layer. It holds only a few rows of logits at a time, since each is 150,000 wide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from learning.backends.frozen_matmul import frozen_matmul
from learning.backends.packing import Integers
from learning.backends.protocol import TokenisedExample
from learning.hardware import to_device
from learning.sampling.masks import Constraint, Mask, apply_masks

# The rows of logits in one chunk.
_CPU_ROWS = 160
_GPU_ROWS = 1024


@dataclass(frozen=True)
class LmHead:
    """A model's output layer, with what the model does to its logits."""

    weight: Tensor
    """[vocabulary, hidden]."""
    bias: Tensor | None
    scale: float
    softcap: float | None

    @classmethod
    def of(cls, model: Any) -> Self:
        """Read the model's head, with Cohere's or Granite's scale and Gemma's soft cap."""
        config = model.config.get_text_config()
        layer = model.get_output_embeddings()
        scale = getattr(config, "logit_scale", None) or 1.0
        scale /= getattr(config, "logits_scaling", None) or 1.0
        softcap = getattr(config, "final_logit_softcapping", None)
        return cls(layer.weight, layer.bias, scale, softcap)

    def logits(self, hidden: Tensor) -> Tensor:
        """Map the decoder's output, [rows, hidden], to [rows, vocabulary], without a gradient."""
        logits = frozen_matmul(hidden, self.weight)
        if self.bias is not None:
            logits += self.bias
        if self.scale != 1:
            logits = logits.float() * self.scale
        if self.softcap:
            logits = (logits.float() / self.softcap).tanh_() * self.softcap
        return logits

    def logprobs(
        self, hidden: Tensor, examples: Sequence[TokenisedExample], predictors: Integers
    ) -> Tensor:
        """Return the log-probability of each reply token: [reply tokens].

        `hidden` is [nodes, hidden], and `predictors` has the node that predicts each token.
        """
        masks = None
        if any(example.constraint for example in examples):
            nodes, rows = _rows_by_mask(examples, predictors)
            masks = masks_of_rows(examples, rows.tolist())
        else:
            nodes, rows = np.unique(predictors, return_inverse=True)

        targets = np.concatenate([example.reply for example in examples])
        distinct = hidden.index_select(0, to_device(nodes, hidden.device))
        logprobs: Tensor = _ChunkedLogprobs.apply(distinct, self, rows, targets, masks)  # type: ignore[no-untyped-call]
        return logprobs


def _rows_by_mask(
    examples: Sequence[TokenisedExample], predictors: Integers
) -> tuple[Integers, Integers]:
    """Return the node of each row of logits, and each reply token's row, in order of first use.

    Tokens share a row where they share a node and a mask.
    """
    token_examples = [example for example in examples for _ in example.reply]
    row_numbers: dict[tuple[int, Constraint | None, int], int] = {}
    rows = []
    for node, example in zip(predictors.tolist(), token_examples, strict=True):
        # A mask follows from the constraint, and from the part of the path that is the reply.
        key = (node, example.constraint, len(example.prompt))
        rows.append(row_numbers.setdefault(key, len(row_numbers)))

    nodes = [node for node, _, _ in row_numbers]
    return np.array(nodes), np.array(rows)


def masks_of_rows(
    examples: Sequence[TokenisedExample], rows: Sequence[int]
) -> Iterator[Mask | None]:
    """Yield each row's mask when it is needed, since all together are as large as all logits.

    `rows` has the row of each reply token, and numbers them in order of first use.
    """
    token_rows = iter(rows)
    next_row = 0
    for example in examples:
        state = example.constraint.start() if example.constraint else None
        for token in example.reply:
            if next(token_rows) == next_row:
                yield state.allowed() if state else None
                next_row += 1
            if state:
                state = state.after(token)


class _ChunkedLogprobs(torch.autograd.Function):
    """Computes log-probabilities a chunk of rows at a time, and keeps no logits.

    A log-probability's gradient is its token's embedding less the row's mean embedding. The
    forward pass works that out, so the backward pass only weights it and adds it up.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        head: LmHead,
        rows: Integers,
        targets: Integers,
        masks: Iterator[Mask | None] | None,
    ) -> Any:
        """Map `hidden`, [rows, hidden], to [tokens]. Each token has a row and a target."""
        device = hidden.device
        chunk_size = _CPU_ROWS if hidden.is_cpu else _GPU_ROWS
        needs_gradient = ctx.needs_input_grad[0]
        target_logprobs = torch.empty(len(rows), device=device)
        gradient_rows = len(rows) if needs_gradient else 0
        token_gradients = torch.empty(gradient_rows, hidden.shape[1], device=device)

        for start in range(0, len(hidden), chunk_size):
            end = start + chunk_size
            in_chunk = np.flatnonzero((start <= rows) & (rows < end))
            indices = [in_chunk, rows[in_chunk] - start, targets[in_chunk]]
            positions, chunk_rows, chunk_targets = to_device(indices, device)

            logits = head.logits(hidden[start:end])
            cap_derivative = None
            if head.softcap and needs_gradient:
                cap_derivative = 1 - (logits / head.softcap).square()
            if masks is not None:
                chunk_masks = list(islice(masks, len(logits)))
                logits = apply_masks(logits, chunk_masks)
            logprobs = logits.log_softmax(-1, dtype=torch.float32)
            del logits

            target_logprobs[positions] = logprobs[chunk_rows, chunk_targets]
            if needs_gradient:
                token_gradients[positions] = _logprob_gradients(
                    head, logprobs.exp_(), cap_derivative, chunk_rows, chunk_targets
                )

        ctx.save_for_backward(token_gradients, to_device(rows, device), hidden)
        return target_logprobs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        token_gradients, rows, hidden = ctx.saved_tensors
        total = token_gradients.new_zeros(hidden.shape)
        total.index_add_(0, rows, gradients[0][:, None] * token_gradients)
        return total.to(hidden.dtype), None, None, None, None


def _logprob_gradients(
    head: LmHead,
    probabilities: Tensor,
    cap_derivative: Tensor | None,
    rows: Tensor,
    targets: Tensor,
) -> Tensor:
    """Return the gradient of each target's log-probability by its hidden state: [tokens, hidden].

    `probabilities` and the soft cap's derivative are [rows, vocabulary]. The first is overwritten.
    """
    target_embeddings = head.weight[targets].float()
    if cap_derivative is not None:
        target_embeddings *= cap_derivative[rows, targets, None]
        probabilities *= cap_derivative

    # The likeliest token stays in float32: its embedding nearly cancels the target's.
    top_probability, top_token = probabilities.max(-1, keepdim=True)
    probabilities.scatter_(1, top_token, 0)
    other_tokens = frozen_matmul(probabilities.to(head.weight.dtype), head.weight.T)
    mean_embeddings = other_tokens + top_probability * head.weight[top_token[:, 0]]
    return (target_embeddings - mean_embeddings[rows]) * head.scale
