"""The gradient pass: log-probabilities of replies, through the prefix tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from learning.training.prefix_tree import PrefixTree
from learning.training.tree_attention import hidden_states


@dataclass(frozen=True)
class Example:
    prompt: tuple[int, ...]
    reply: tuple[int, ...]


def reply_logprobs(model: Any, examples: Sequence[Example]) -> Tensor:
    """The log-probability of every reply token, example after example: [reply tokens]."""
    tree = PrefixTree()
    predictors, targets = list[int](), list[int]()
    for example in examples:
        # The last token predicts nothing, so it needs no node.
        nodes = [tree.add(example.prompt)]
        for token in example.reply[:-1]:
            nodes.append(tree.add([token], nodes[-1]))
        predictors += nodes
        targets += example.reply
    hidden = hidden_states(model, tree, 0, len(tree))
    distinct, rows = torch.tensor(predictors, device=hidden.device).unique(return_inverse=True)
    logits: Tensor = model.get_output_embeddings()(hidden[distinct])
    return logits.float().log_softmax(-1)[rows, torch.tensor(targets, device=hidden.device)]


def micro_batches(examples: Sequence[Example], token_budget: int) -> Iterator[list[int]]:
    """Positions in `examples`, split so that each part's tree stays near the budget."""
    tree, batch, budget = PrefixTree(), list[int](), token_budget
    for position in sorted(range(len(examples)), key=lambda i: examples[i].prompt):
        tokens = examples[position].prompt + examples[position].reply[:-1]
        tree.add(tokens)
        if batch and len(tree) > budget:
            yield batch
            tree, batch = PrefixTree(), []
            tree.add(tokens)
        if not batch:
            # A prompt that fills the budget by itself must still be shared by its replies.
            budget = max(token_budget, len(tree) + token_budget // 2)
        batch.append(position)
    if batch:
        yield batch
