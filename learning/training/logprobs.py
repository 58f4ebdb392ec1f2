"""The gradient pass: log-probabilities of replies, through the prefix tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import torch
from torch import Tensor

from learning.rollout.constraints import Constraint, Mask, apply_masks
from learning.rollout.decoder import fits_the_tree, normalised
from learning.rollout.padded_pass import last_logits
from learning.rollout.prefix_tree import PrefixTree
from learning.rollout.products import product
from learning.rollout.tree_pass import Keep, TreePass

_LOGIT_ROWS = 160


@dataclass(frozen=True)
class Example:
    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    constraint: Constraint | None = None
    """The one that the reply was sampled under. Its masks then apply to the log-probabilities."""

    @property
    def inputs(self) -> tuple[int, ...]:
        """The last token predicts nothing."""
        return self.prompt + self.reply[:-1]


def reply_logprobs(
    model: Any,
    examples: Sequence[Example],
    keep: Keep = "products",
    sampled: TreePass | None = None,
) -> Tensor:
    """The log-probability of every reply token, example after example: [reply tokens].

    `sampled` is the pass that sampled the replies under these weights. It saves a second one.
    """
    if not fits_the_tree(model.config):
        return _padded(model, examples)
    tree = PrefixTree()
    predictors, targets = list[int](), list[int]()
    for example in examples:
        nodes = [tree.add(example.prompt)]
        for token in example.reply[:-1]:
            nodes.append(tree.add([token], nodes[-1]))
        predictors += nodes
        targets += example.reply
    learning = torch.is_grad_enabled()
    forward = sampled or TreePass(model, tree, keep if learning else "nothing")
    outputs = forward.outputs(forward.tree.nodes_of(tree)).clone().requires_grad_(learning)
    if learning:
        outputs.register_hook(lambda gradient: forward.backward(tree, gradient))
    masks = None
    if any(example.constraint for example in examples):
        nodes, row_numbers = _rows_by_mask(examples, predictors)
        masks = _masks_of_rows(examples, row_numbers)
        distinct = torch.tensor(nodes, device=outputs.device)
        rows = torch.tensor(row_numbers, device=outputs.device)
    else:
        distinct, rows = torch.tensor(predictors, device=outputs.device).unique(return_inverse=True)
    logprobs: Tensor = _Head.apply(  # type: ignore[no-untyped-call]
        normalised(model.get_decoder().norm, outputs[distinct]),
        model.get_output_embeddings().weight,
        rows,
        torch.tensor(targets, device=outputs.device),
        masks,
    )
    return logprobs


def _rows_by_mask(
    examples: Sequence[Example], predictors: list[int]
) -> tuple[list[int], list[int]]:
    """Return the node of each row of logits, and each reply token's row, in order of first use.

    Tokens share a row where they share a node and a mask.
    """
    owners = [example for example in examples for _ in example.reply]
    numbers: dict[tuple[int, Constraint | None, int], int] = {}
    rows = [
        numbers.setdefault((node, example.constraint, len(example.prompt)), len(numbers))
        for node, example in zip(predictors, owners, strict=True)
    ]
    return [node for node, _, _ in numbers], rows


def _masks_of_rows(examples: Sequence[Example], rows: Sequence[int]) -> Iterator[Mask | None]:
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


class _Head(torch.autograd.Function):
    """Holds a few rows of logits at a time. The gradient needs only each row's mean embedding."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        rows: Tensor,
        targets: Tensor,
        masks: Iterator[Mask | None] | None,
    ) -> Any:
        picked, means = torch.empty(len(rows), device=rows.device), []
        for start in range(0, len(hidden), _LOGIT_ROWS):
            logits = product(hidden[start : start + _LOGIT_ROWS], weight).float()
            if masks is not None:
                logits = apply_masks(logits, list(islice(masks, len(logits))))
            logprobs = logits.log_softmax(-1)
            del logits
            own = (start <= rows) & (rows < start + _LOGIT_ROWS)
            picked[own] = logprobs[rows[own] - start, targets[own]]
            if ctx.needs_input_grad[0]:
                # The likeliest token stays in float32: its embedding nearly cancels the target's.
                share, likeliest = logprobs.exp_().max(-1, keepdim=True)
                rest = product(logprobs.scatter_(1, likeliest, 0).to(weight.dtype), weight.T)
                means.append(rest + share * weight[likeliest[:, 0]])
        if means:
            ctx.save_for_backward(weight[targets] - torch.cat(means)[rows], rows, hidden)
        return picked

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        slopes, rows, hidden = ctx.saved_tensors
        total = slopes.new_zeros(hidden.shape).index_add_(0, rows, gradients[0][:, None] * slopes)
        return total.to(hidden.dtype), None, None, None, None


def _padded(model: Any, examples: Sequence[Example]) -> Tensor:
    found = []
    for _, same_length in groupby(examples, lambda example: len(example.prompt)):
        some = list(same_length)
        logits = last_logits(model, [it.inputs for it in some], max(len(it.reply) for it in some))
        for row, example in zip(logits.unbind(), some, strict=True):
            positions = range(len(example.reply))
            reply_logits = row[: len(positions)].float()
            if example.constraint:
                reply_logits = apply_masks(reply_logits, list(_masks_of_rows([example], positions)))
            found.append(reply_logits.log_softmax(-1)[positions, example.reply])
    return torch.cat(found)


def micro_batches(
    examples: Sequence[Example], token_budget: int, shared: bool = True
) -> Iterator[tuple[list[int], int]]:
    """Positions in `examples` and their number of nodes, split to stay near the budget."""
    tree, batch, size, budget = PrefixTree(), list[int](), 0, token_budget
    for position in sorted(range(len(examples)), key=lambda i: examples[i].inputs):
        tokens = examples[position].inputs
        tree.add(tokens)
        if batch and (len(tree) if shared else size + len(tokens)) > budget:
            yield batch, size
            tree, batch, size = PrefixTree(), [], 0
            tree.add(tokens)
        if not batch and shared:
            # A prompt that fills the budget by itself must still be shared by its replies.
            # A longer one gets more room, since each part computes it again.
            room = min(max(len(tree), token_budget // 2), token_budget)
            budget = max(token_budget, len(tree) + room)
        batch.append(position)
        size = len(tree) if shared else size + len(tokens)
    if batch:
        yield batch, size
