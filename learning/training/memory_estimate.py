"""Works out, before a model is loaded, whether its trainer fits on the GPU beside vLLM."""

import math
from typing import Any

import torch

from learning.backends.footprint import Footprint
from learning.errors import UserError
from learning.hardware import best_dtype
from learning.models.policy import load_shape
from learning.models.quantisation import uses_bitsandbytes
from learning.training.config import TrainingConfig

_SERVER_RUNTIME = 1.5e9
# CUDA's context, the libraries' workspaces, and a chunk of logits.
_TRAINER_RUNTIME = 4e9
# The weights, their gradient, Adam's two moments, and two snapshots.
_ADAPTER_COPIES = 6
_FEWEST_TOKENS = 2048
# Four bits, and each block's scale.
_FOUR_BIT_BYTES = 0.53


def needed_bytes(shape: Any, config: TrainingConfig, itemsize: int) -> tuple[float, float]:
    """Return the least that one rank needs, and the size of the base's whole weights.

    `shape` is the model on the meta device. The budgets grow into whatever more is free.
    """
    weights = shape.num_parameters() * itemsize
    modules = shape.get_decoder().modules()
    linear = [module.weight for module in modules if isinstance(module, torch.nn.Linear)]
    adapter = 4 * _ADAPTER_COPIES * config.rank * sum(sum(weight.shape) for weight in linear)
    is_quantised = uses_bitsandbytes(shape.config, four_bit=config.four_bit)
    if is_quantised:
        held = weights - sum(weight.numel() for weight in linear) * (itemsize - _FOUR_BIT_BYTES)
    else:
        # Each rank has the embeddings and the head whole.
        whole = min(2 * shape.get_input_embeddings().weight.numel() * itemsize, weights)
        held = whole + (weights - whole) / config.ranks

    footprint = Footprint.of(shape, itemsize, compiled=not is_quantised)
    longest = (config.max_prompt_tokens or 0) + (config.max_new_tokens or 0)
    tokens = max(config.token_budget or _FEWEST_TOKENS, longest)
    checkpointed = 0 if config.gradient_checkpointing is False else footprint.layers
    passes = tokens * max(footprint.activations(checkpointed), footprint.cache)
    return _TRAINER_RUNTIME + held + adapter + passes, weights


def memory_shortfall(needed: float, weights: float, free: float, total: float) -> str:
    """Return what to do about it, or an empty string where it fits."""
    if needed <= free:
        return ""
    said = (
        f"The trainer needs about {needed / 1e9:.1f} GB of the GPU, and {free / 1e9:.1f} is free."
    )
    share = math.floor(20 * (1 - needed / total)) / 20
    if share * total > weights + _SERVER_RUNTIME:
        return f"{said} Start vLLM with --gpu-memory-utilization {share:.2f} to make room."
    if needed <= total:
        return f"{said} It cannot share this GPU with vLLM: use a second one, or a smaller model."
    return (
        f"{said} Set ranks to share it among GPUs, lower max_prompt_tokens, or set four_bit if "
        "the model has no experts."
    )


def check_memory(model: str, config: TrainingConfig) -> None:
    gpus = torch.cuda.device_count()
    if 0 < gpus < config.ranks:
        raise UserError(f"The run asks for {config.ranks} ranks, and this machine has {gpus} GPUs.")
    if gpus:
        sizes = needed_bytes(load_shape(model), config, best_dtype().itemsize)
        fullest = min(torch.cuda.mem_get_info(gpu) for gpu in range(config.ranks))
        if lack := memory_shortfall(*sizes, *fullest):
            raise UserError(lack)
