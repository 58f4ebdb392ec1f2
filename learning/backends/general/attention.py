"""Our entry in transformers' AttentionInterface. Each pass brings the attention that it needs."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from transformers import AttentionInterface

from learning.backends.block_attention import AttentionSettings

TreeAttention = Callable[[Tensor, Tensor, Tensor, AttentionSettings], Tensor]
"""Takes queries, keys and values, and gives the output. All are [nodes, heads, width]."""

IMPLEMENTATION = "prefix_tree"


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_attention: TreeAttention,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Map queries, keys and values, [1, heads, nodes, width], to [1, nodes, heads, width].

    transformers builds no mask for it, and hands on `tree_attention` from the model's call.
    """
    settings = AttentionSettings(
        scale=scaling or query.shape[-1] ** -0.5,
        window=sliding_window,
        softcap=softcap,
        sinks=s_aux,
    )
    # Indexing in place of `squeeze` would make a compiled layer copy them.
    query = query.squeeze(0).transpose(0, 1)
    key = key.squeeze(0).transpose(0, 1)
    value = value.squeeze(0).transpose(0, 1)
    output = tree_attention(query, key, value, settings)
    return output[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)


def run_decoder(
    decoder: Any, tokens: Tensor, depths: Tensor, attention: TreeAttention, recurrence: Any = None
) -> Tensor:
    """Run a tree's nodes as one sequence, and return their last hidden states: [nodes, hidden]."""
    passed_to_layers = {"tree_attention": attention}
    if recurrence:
        passed_to_layers["tree_recurrence"] = recurrence

    output = decoder(
        input_ids=tokens[None],
        position_ids=depths[None],
        use_cache=False,
        **passed_to_layers,
    )
    hidden: Tensor = output.last_hidden_state[0]
    return hidden
