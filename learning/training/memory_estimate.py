"""Works out, before a model is loaded, whether its trainer fits on the GPU beside vLLM."""

import math
from typing import Any

import torch

from learning.backends.footprint import Footprint
from learning.errors import UserError
from learning.hardware import best_dtype
from learning.limits import MIN_GPU_BUDGET
from learning.models.policy import load_meta_model
from learning.models.quantisation import uses_bitsandbytes
from learning.training.config import TrainingConfig

_GIGABYTE = 1e9
_SERVER_RUNTIME_BYTES = 1.5 * _GIGABYTE
# This holds CUDA's context, the libraries' workspaces, and a chunk of logits.
_TRAINER_RUNTIME_BYTES = 4 * _GIGABYTE
# They are the weights, their gradient, Adam's two moments, and two snapshots.
_ADAPTER_COPIES = 6
_FLOAT32_BYTES = 4
# A weight takes four bits, and its share of its block's scale.
_FOUR_BIT_BYTES = 0.53
# The share of the GPU that is suggested for vLLM is a multiple of 0.05.
_SHARE_STEPS = 20


def check_memory(model: str, config: TrainingConfig) -> None:
    """Raise, with a remedy, unless each rank's GPU has enough free memory. A CPU always passes."""
    gpus = torch.cuda.device_count()
    if not gpus:
        return
    if gpus < config.ranks:
        raise UserError(f"The run asks for {config.ranks} ranks, and this machine has {gpus} GPUs.")

    needed, weights = needed_bytes(load_meta_model(model), config, best_dtype().itemsize)
    free, total = min(torch.cuda.mem_get_info(gpu) for gpu in range(config.ranks))
    if shortfall := memory_shortfall(needed, weights, free=free, total=total):
        raise UserError(shortfall)


def needed_bytes(shape: Any, config: TrainingConfig, itemsize: int) -> tuple[float, float]:
    """Return the least that one rank needs, and the size of the base's whole weights.

    `shape` is the model on the meta device. The budgets grow into whatever more is free.
    """
    weights = shape.num_parameters() * itemsize
    modules = shape.get_decoder().modules()
    linear_weights = [module.weight for module in modules if isinstance(module, torch.nn.Linear)]

    adapter_parameters = config.rank * sum(sum(weight.shape) for weight in linear_weights)
    adapter = adapter_parameters * _FLOAT32_BYTES * _ADAPTER_COPIES

    is_quantised = uses_bitsandbytes(shape.config, four_bit=config.four_bit)
    if is_quantised:
        linear_parameters = sum(weight.numel() for weight in linear_weights)
        base = weights - linear_parameters * (itemsize - _FOUR_BIT_BYTES)
    else:
        # Each rank has the embeddings and the head whole.
        embeddings = shape.get_input_embeddings().weight.numel() * itemsize
        unsharded = min(2 * embeddings, weights)
        base = unsharded + (weights - unsharded) / config.ranks

    footprint = Footprint.of(shape, itemsize, compiled=not is_quantised)
    needed = _TRAINER_RUNTIME_BYTES + base + adapter + _bytes_for_a_pass(footprint, config)
    return needed, weights


def _bytes_for_a_pass(footprint: Footprint, config: TrainingConfig) -> float:
    """Return what the gradient pass or sampling holds, whichever is more."""
    longest_sequence = (config.max_prompt_tokens or 0) + (config.max_new_tokens or 0)
    tokens = max(config.token_budget or MIN_GPU_BUDGET, longest_sequence)

    checkpointed_layers = footprint.layers
    if config.gradient_checkpointing is False:
        checkpointed_layers = 0
    return tokens * max(footprint.activations(checkpointed_layers), footprint.cache)


def memory_shortfall(needed: float, weights: float, free: float, total: float) -> str:
    """Return what is lacking and what to do about it, or "" if it fits. Sizes are in bytes."""
    if needed <= free:
        return ""

    vllm_share = math.floor(_SHARE_STEPS * (1 - needed / total)) / _SHARE_STEPS
    if vllm_share * total > weights + _SERVER_RUNTIME_BYTES:
        remedy = f"Start vLLM with --gpu-memory-utilization {vllm_share:.2f} to make room."
    elif needed <= total:
        remedy = "It cannot share this GPU with vLLM: use a second one, or a smaller model."
    else:
        remedy = (
            "Set ranks to share it among GPUs, lower max_prompt_tokens, or set four_bit if the "
            "model has no experts."
        )
    return (
        f"The trainer needs about {needed / _GIGABYTE:.1f} GB of the GPU, and "
        f"{free / _GIGABYTE:.1f} is free. {remedy}"
    )
