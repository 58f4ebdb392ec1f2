"""LoRA adapters in peft's format, with a cheaper forward pass than peft's own."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import Linear
from torch import Tensor

from learning.errors import UserError

TRAINED = "default"


def new_adapter(model: Any, rank: int) -> Any:
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return _speed_up(get_peft_model(model, config))


def load_adapter(model: Any, path: Path, name: str = TRAINED, *, trainable: bool = False) -> Any:
    """Add the adapter at `path` to a base model, or to a model that has adapters already."""
    check_adapter(path)
    # Frozen weights stay in the model's precision, which saves a cast in every pass.
    options: dict[str, Any] = {"is_trainable": trainable, "autocast_adapter_dtype": trainable}
    if isinstance(model, PeftModel):
        model.load_adapter(str(path), name, **options)
    else:
        model = PeftModel.from_pretrained(model, str(path), name, **options)
    return _speed_up(model)


def check_adapter(path: Path) -> None:
    for file in ("adapter_config.json", "adapter_model.safetensors"):
        if not (path / file).is_file():
            raise UserError(f"There is no adapter at {path}: {file} is missing.")


def trainable_weights(model: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def snapshot(model: Any) -> dict[str, Tensor]:
    return {name: weight.detach().clone() for name, weight in trainable_weights(model).items()}


def restore(model: Any, weights: dict[str, Tensor]) -> None:
    for name, weight in trainable_weights(model).items():
        weight.data.copy_(weights[name])


def _speed_up(model: Any) -> Any:
    for layer in model.modules():
        if isinstance(layer, Linear):
            layer.forward = partial(_forward, layer)
    return model.eval()


def _forward(layer: Any, inputs: Tensor) -> Any:
    """Where peft casts activations up to float32, this casts the small matrices down."""
    if layer.lora_variant:
        return Linear.forward(layer, inputs)
    flat = inputs.flatten(0, -2)
    output: Tensor = layer.base_layer(flat)
    for name in () if layer.disable_adapters else layer.active_adapters:
        if name in layer.lora_A:
            down, up = (part[name].weight.to(flat.dtype) for part in (layer.lora_A, layer.lora_B))
            output.addmm_(torch.mm(flat, down.T), up.T, alpha=layer.scaling[name])
    return output.unflatten(0, inputs.shape[:-1])
