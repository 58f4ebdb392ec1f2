"""One layer of a Llama-like model, on the weights that transformers loaded.

Our own few lines let a pass save its matrix products, and a later one reuse them for the gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from learning.backends.block_attention import AttentionSettings
from learning.backends.llama.projection import Projection, fuse_layers

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")

Project = Callable[[str, Tensor], Tensor]
"""Takes the name of one of a layer's projections, and its inputs: [nodes, in]."""
Attend = Callable[[Tensor, Tensor, Tensor, AttentionSettings], Tensor]
"""Takes queries, keys and values, each [nodes, heads, width]."""


def is_llama_like(config: Any) -> bool:
    """Tell whether `run_layer` can run this model.

    It cannot where a position's encoding depends on the length of the longest sequence.
    """
    return (
        config.model_type in ARCHITECTURES
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")
    )


def _linear_layers(block: Any) -> dict[str, list[Any]]:
    """Return a layer's linear modules, grouped by the input that they read."""
    attention = block.self_attn
    mlp = block.mlp
    return {
        "qkv": [attention.q_proj, attention.k_proj, attention.v_proj],
        "attended": [attention.o_proj],
        "gate_up": [mlp.gate_proj, mlp.up_proj],
        "down": [mlp.down_proj],
    }


def fuse_weights(model: Any) -> None:
    """Join the weights of the linear modules that read the same input, in every layer."""
    for block in model.get_decoder().layers:
        for layers in _linear_layers(block).values():
            fuse_layers([getattr(layer, "base_layer", layer) for layer in layers])


def projections_of(block: Any) -> dict[str, Projection]:
    """Return a layer's projections by name, with the active adapter's present weights."""
    return {name: Projection.of(layers) for name, layers in _linear_layers(block).items()}


def activations_per_node(config: Any) -> int:
    """Count the numbers that a pass saves of one node, for the gradient."""
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    qkv = width * (config.num_attention_heads + 2 * config.num_key_value_heads)
    layer = 2 * config.hidden_size + qkv + 2 * config.intermediate_size
    return int(config.num_hidden_layers * layer)


def apply_norm(norm: Any, states: Tensor) -> Tensor:
    """Apply one of the model's RMS norms, by torch's own operator."""
    return rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)


def rotary_embedding(decoder: Any, depths: Tensor) -> tuple[Tensor, Tensor]:
    """Return RoPE's cosines and sines, the first half of the sines negated: [nodes, 1, width]."""
    cos, sin = decoder.rotary_emb(decoder.norm.weight, depths[None])
    first, second = sin[0, :, None].chunk(2, -1)
    return cos[0, :, None], torch.cat([-first, second], -1)


def run_layer(
    block: Any, states: Tensor, rotary: tuple[Tensor, Tensor], project: Project, attend: Attend
) -> Tensor:
    """Run one decoder layer on `states`, and return the next ones. Both are [nodes, hidden]."""
    attention = block.self_attn
    width = attention.head_dim
    query_heads = attention.config.num_attention_heads
    key_heads = attention.config.num_key_value_heads

    # Queries and keys stay in one tensor, [nodes, heads, width], so that they are rotated at once.
    qkv = project("qkv", apply_norm(block.input_layernorm, states))
    qkv = qkv.unflatten(1, (-1, width))
    query_key, value = qkv.split([query_heads + key_heads, key_heads], 1)
    if hasattr(attention, "q_norm"):
        query, key = query_key.split([query_heads, key_heads], 1)
        query = apply_norm(attention.q_norm, query)
        key = apply_norm(attention.k_norm, key)
        query_key = torch.cat([query, key], 1)

    cos, signed_sin = rotary
    rotated = torch.addcmul(query_key * cos, query_key.roll(width // 2, -1), signed_sin)
    query, key = rotated.split([query_heads, key_heads], 1)

    settings = AttentionSettings(scale=width**-0.5, window=_sliding_window(attention))
    attended = attend(query, key, value, settings)
    states = states + project("attended", attended.flatten(1))

    gate_up = project("gate_up", apply_norm(block.post_attention_layernorm, states))
    gate, up = gate_up.chunk(2, -1)
    return states + project("down", silu(gate) * up)


def _sliding_window(attention: Any) -> int | None:
    """Return a layer's window. Qwen has it in each layer, and Mistral in its config."""
    config = attention.config
    default = config.sliding_window if config.model_type == "mistral" else None
    return getattr(attention, "sliding_window", default)
