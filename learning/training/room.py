"""Works out, before a model is loaded, whether its trainer fits on the GPU beside vLLM."""

import math
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from learning.errors import UserError
from learning.hardware import best_dtype
from learning.models.pretrained import load_pretrained
from learning.rollout.decoder import fits_the_tree, kept_per_node
from learning.training.config import TrainingConfig

_RUNTIME = 1.5e9
# The weights, their gradient, Adam's two moments, and two snapshots.
_ADAPTER_COPIES = 6
# Sampling's prompts and replies, in stores that grow by half.
_CACHED_BUDGETS = 27
_GRAPH_FACTOR = 3


def needed_bytes(shape: Any, config: TrainingConfig, itemsize: int) -> tuple[float, float]:
    """For the whole trainer, and for the base's weights alone. `shape` is transformers' config."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(shape)
    weights = model.num_parameters() * itemsize
    linear = [it for it in model.get_decoder().modules() if isinstance(it, torch.nn.Linear)]
    adapter = 4 * _ADAPTER_COPIES * config.rank * sum(sum(it.weight.shape) for it in linear)
    nodes = max(2 * config.token_budget, config.max_prompt_tokens or 0)
    if fits_the_tree(shape):
        keys = model.get_decoder().layers[0].self_attn.k_proj.out_features
        cache = _CACHED_BUDGETS * config.token_budget * 2 * keys * shape.num_hidden_layers
        kept: float = kept_per_node(shape) * nodes * itemsize
        # With checkpointing, one layer's graph exists at a time, beside each layer's inputs.
        inputs = shape.hidden_size * shape.num_hidden_layers * nodes * itemsize
        checkpointed = inputs + _GRAPH_FACTOR * kept / shape.num_hidden_layers
        if config.gradient_checkpointing:
            kept = checkpointed
        elif config.gradient_checkpointing is None:
            # As `Budget` decides: only sequences beyond twice the token budget are checkpointed.
            kept = max(checkpointed, kept * 2 * config.token_budget / nodes)
        passes = max(cache * itemsize, kept, config.reuse_gigabytes * 1e9)
    else:
        passes = 2 * nodes * sum(it.out_features for it in linear) * itemsize
    return _RUNTIME + weights + adapter + passes, weights


def lack_of_room(needed: float, weights: float, free: float, total: float) -> str:
    """Empty where it fits."""
    if needed <= free:
        return ""
    said = (
        f"The trainer needs about {needed / 1e9:.1f} GB of the GPU, and {free / 1e9:.1f} is free."
    )
    share = math.floor(20 * (1 - needed / total)) / 20
    if share * total > weights + _RUNTIME:
        return f"{said} Start vLLM with --gpu-memory-utilization {share:.2f} to make room."
    return (
        f"{said} It cannot share this GPU with vLLM: use a second one, or set "
        "gradient_checkpointing and lower max_prompt_tokens, token_budget and reuse_gigabytes."
    )


def check_room(model: str, config: TrainingConfig) -> None:
    if torch.cuda.is_available():
        sizes = needed_bytes(load_pretrained(AutoConfig, model), config, best_dtype().itemsize)
        if lack := lack_of_room(*sizes, *torch.cuda.mem_get_info()):
            raise UserError(lack)
