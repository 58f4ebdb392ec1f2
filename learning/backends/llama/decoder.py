"""One layer of a Llama-like model, on the weights that transformers loaded.

Our own few lines let a pass keep its products, and a later one use them for the gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from learning.backends.block_attention import Scoring
from learning.backends.llama.projection import Projection, fuse

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")

Project = Callable[[str, Tensor], Tensor]
Attend = Callable[[Tensor, Tensor, Tensor, Scoring], Tensor]
"""Takes queries, keys and values, each [nodes, heads, width]."""


def is_llama_like(config: Any) -> bool:
    """Not where a position's encoding depends on the length of the longest sequence."""
    return (
        config.model_type in ARCHITECTURES
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")
    )


def _linear_layers(block: Any) -> dict[str, list[Any]]:
    attention = block.self_attn
    mlp = block.mlp
    return {
        "qkv": [attention.q_proj, attention.k_proj, attention.v_proj],
        "attended": [attention.o_proj],
        "gate_up": [mlp.gate_proj, mlp.up_proj],
        "down": [mlp.down_proj],
    }


def fuse_weights(model: Any) -> None:
    for block in model.get_decoder().layers:
        for layers in _linear_layers(block).values():
            fuse([getattr(layer, "base_layer", layer) for layer in layers])


def projections_of(block: Any) -> dict[str, Projection]:
    return {name: Projection.of(layers) for name, layers in _linear_layers(block).items()}


def kept_per_node(config: Any) -> int:
    """How many numbers a pass keeps of one node, for the gradient."""
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    qkv = width * (config.num_attention_heads + 2 * config.num_key_value_heads)
    layer = 2 * config.hidden_size + qkv + 2 * config.intermediate_size
    return int(config.num_hidden_layers * layer)


def normalised(norm: Any, states: Tensor) -> Tensor:
    return rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)


def rotation(decoder: Any, depths: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines and signed sines, [nodes, 1, width]."""
    cos, sin = decoder.rotary_emb(decoder.norm.weight, depths[None])
    first, second = sin[0, :, None].chunk(2, -1)
    return cos[0, :, None], torch.cat([-first, second], -1)


def run_layer(
    block: Any, states: Tensor, turn: tuple[Tensor, Tensor], project: Project, attend: Attend
) -> Tensor:
    """`states` is [nodes, hidden]."""
    attention = block.self_attn
    config = attention.config
    width = attention.head_dim
    heads = [config.num_attention_heads, config.num_key_value_heads]
    qkv = project("qkv", normalised(block.input_layernorm, states)).unflatten(1, (-1, width))
    turned, value = qkv.split([sum(heads), heads[1]], 1)
    if hasattr(attention, "q_norm"):
        norms = (attention.q_norm, attention.k_norm)
        turned = torch.cat([*map(normalised, norms, turned.split(heads, 1))], 1)
    query, key = torch.addcmul(turned * turn[0], turned.roll(width // 2, -1), turn[1]).split(
        heads, 1
    )
    mistral_window = config.sliding_window if config.model_type == "mistral" else None
    window = getattr(attention, "sliding_window", mistral_window)
    attended = attend(query, key, value, Scoring(width**-0.5, window))
    states = states + project("attended", attended.flatten(1))
    gate, up = project("gate_up", normalised(block.post_attention_layernorm, states)).chunk(2, -1)
    return states + project("down", silu(gate) * up)
