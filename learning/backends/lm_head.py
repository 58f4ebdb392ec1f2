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

_CPU_ROWS = 160
_GPU_ROWS = 1024


@dataclass(frozen=True)
class LmHead:
    weight: Tensor
    bias: Tensor | None
    scale: float
    softcap: float | None

    @classmethod
    def of(cls, model: Any) -> Self:
        """Read what the model does to its logits from its config: Gemma's, Cohere's, Granite's."""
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
        """Return the log-probability of each reply token, from the row that `predictors` names."""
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
    owners = [example for example in examples for _ in example.reply]
    numbers: dict[tuple[int, Constraint | None, int], int] = {}
    rows = [
        numbers.setdefault((node, example.constraint, len(example.prompt)), len(numbers))
        for node, example in zip(predictors.tolist(), owners, strict=True)
    ]
    return np.array([node for node, _, _ in numbers]), np.array(rows)


def masks_of_rows(
    examples: Sequence[TokenisedExample], rows: Sequence[int]
) -> Iterator[Mask | None]:
    """Yield each row's mask when it is needed, since all together are as large as all logits."""
    token_rows = iter(rows)
    next_row = 0
    for example in examples:
        state = example.constraint.start() if example.constraint else None
        for token in example.reply:
            if next(token_rows) == next_row:
                yield state.allowed() if state else None
                next_row += 1
            state = state.after(token) if state else None


class _ChunkedLogprobs(torch.autograd.Function):
    """A log-probability's slope is its token's embedding less the row's mean embedding.

    So the forward pass works the slopes out, and the backward pass needs no logits.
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
        device = hidden.device
        size = _CPU_ROWS if hidden.is_cpu else _GPU_ROWS
        picked = torch.empty(len(rows), device=device)
        learning = ctx.needs_input_grad[0]
        slopes = torch.empty(len(rows) * learning, hidden.shape[1], device=device)
        for start in range(0, len(hidden), size):
            tokens = np.flatnonzero((start <= rows) & (rows < start + size))
            own, row, target = to_device([tokens, rows[tokens] - start, targets[tokens]], device)
            logits = head.logits(hidden[start : start + size])
            flattening = 1 - (logits / head.softcap).square() if head.softcap and learning else None
            if masks is not None:
                logits = apply_masks(logits, list(islice(masks, len(logits))))
            logprobs = logits.log_softmax(-1, dtype=torch.float32)
            del logits
            picked[own] = logprobs[row, target]
            if learning:
                slopes[own] = _slopes(head, logprobs.exp_(), flattening, row, target)
        ctx.save_for_backward(slopes, to_device(rows, device), hidden)
        return picked

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        slopes, rows, hidden = ctx.saved_tensors
        total = slopes.new_zeros(hidden.shape).index_add_(0, rows, gradients[0][:, None] * slopes)
        return total.to(hidden.dtype), None, None, None, None


def _slopes(
    head: LmHead, shares: Tensor, flattening: Tensor | None, row: Tensor, target: Tensor
) -> Tensor:
    """Return [tokens, hidden]. `flattening` is the soft cap's derivative, and `shares` is spent."""
    own = head.weight[target].float()
    if flattening is not None:
        own *= flattening[row, target, None]
        shares *= flattening
    # The likeliest token stays in float32: its embedding nearly cancels the target's.
    share, likeliest = shares.max(-1, keepdim=True)
    rest = frozen_matmul(shares.scatter_(1, likeliest, 0).to(head.weight.dtype), head.weight.T)
    means = rest + share * head.weight[likeliest[:, 0]]
    return (own - means[row]) * head.scale
