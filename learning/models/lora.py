"""LoRA adapters in peft's format."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import safe_open
from torch import Tensor, nn

from learning.errors import UserError
from learning.models.adapter_keys import key_mapping_for, layers_prefix_in_model, rename_saved_keys

TRAINED = "default"
Weights = dict[str, Tensor]

_WEIGHTS_FILE = "adapter_model.safetensors"
_ROUTERS = ("gate", "router", "shared_expert_gate")


def new_adapter(model: Any, rank: int) -> Any:
    config = LoraConfig(r=rank, lora_alpha=2 * rank, task_type="CAUSAL_LM", **_targets(model))
    return get_peft_model(model, config).eval()


def _targets(model: Any) -> dict[str, Any]:
    """Choose the linear layers to which vLLM applies LoRA: no vision tower, experts or routers.

    Their names have no prefix, so they hold whichever way the checkpoint is loaded.
    """
    # Mamba's kernels read these layers' weights themselves, and would miss an adapter.
    has_mamba = any(type(module).__name__.endswith("Mixer") for module in model.modules())
    excluded = [r".*\.(out|dt)_proj"] if has_mamba else []
    prefix = layers_prefix_in_model(model)
    if prefix is None:
        return {"target_modules": "all-linear", "exclude_modules": "|".join(excluded) or None}
    layers = model.get_submodule(prefix.removesuffix("."))
    modules = [named for layer in layers for named in layer.named_modules()]
    paths = {
        path
        for path, module in modules
        if isinstance(module, nn.Linear) and not {"experts", *_ROUTERS} & set(path.split("."))
    }
    # Given a bare name such as up_proj, peft would add the experts' fused weights.
    if not any(path.endswith("experts") for path, _ in modules):
        paths = {path.rpartition(".")[2] for path in paths}
    excluded += [r"(?!.*language_model\.).*"] if "language_model" in prefix else []
    # In the larger Gemma 4 models, these keys serve as values too. vLLM would adapt only the keys.
    excluded += [
        rf".*\.layers\.{number}\.self_attn\.k_proj"
        for number, layer in enumerate(layers)
        if _keys_are_values(layer)
    ]
    return {"target_modules": sorted(paths), "exclude_modules": "|".join(excluded) or None}


def _keys_are_values(layer: Any) -> bool:
    attention = getattr(layer, "self_attn", None)
    return hasattr(attention, "k_proj") and getattr(attention, "v_proj", None) is None


def load_adapter(model: Any, path: Path, name: str = TRAINED, *, trainable: bool = False) -> Any:
    """Add the adapter at `path` to a base model, or to a model that has adapters already."""
    check_adapter(path)
    config = LoraConfig.from_pretrained(str(path))
    if config.use_dora or config.modules_to_save or config.lora_bias or config.bias != "none":
        raise UserError(f"The adapter at {path} is more than plain LoRA, which alone is served.")
    with safe_open(path / _WEIGHTS_FILE, "pt") as file:
        if any(".lm_head.lora_" in key for key in list(file.keys())):
            raise UserError(f"The adapter at {path} changes lm_head, which is not supported.")
    # Frozen weights stay in the model's precision, which saves a cast in every pass.
    options: dict[str, Any] = {"is_trainable": trainable, "autocast_adapter_dtype": trainable}
    options["key_mapping"] = key_mapping_for(model)
    if isinstance(model, PeftModel):
        model.load_adapter(str(path), name, **options)
    else:
        model = PeftModel.from_pretrained(model, str(path), name, **options)
    return model.eval()


def check_adapter(path: Path) -> None:
    for file in ("adapter_config.json", _WEIGHTS_FILE):
        if not (path / file).is_file():
            raise UserError(f"There is no adapter at {path}: {file} is missing.")


def trainable_weights(model: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def snapshot(model: Any) -> dict[str, Tensor]:
    return {name: weight.detach().clone() for name, weight in trainable_weights(model).items()}


def restore(model: Any, weights: dict[str, Tensor]) -> None:
    for name, weight in trainable_weights(model).items():
        weight.data.copy_(weights[name])


@contextmanager
def weights_set_to(model: Any, weights: dict[str, Tensor]) -> Iterator[None]:
    current = snapshot(model)
    restore(model, weights)
    try:
        yield
    finally:
        restore(model, current)


def export(model: Any, weights: dict[str, Tensor], folder: Path) -> Path:
    """Save an adapter with these weights, under the keys that vLLM applies."""
    shutil.rmtree(folder, ignore_errors=True)
    with weights_set_to(model, weights):
        model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)
    prefix = getattr(model, "checkpoint_layers_prefix", None)
    if prefix not in (None, layers_prefix_in_model(model)):
        rename_saved_keys(folder / _WEIGHTS_FILE, str(prefix))
    return folder
