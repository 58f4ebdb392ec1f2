"""Makes, loads and saves LoRA adapters in peft's format."""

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
"""peft's name for the adapter that is being trained."""
Weights = dict[str, Tensor]
"""An adapter's weights, by the names of their parameters."""

_WEIGHTS_FILE = "adapter_model.safetensors"
_EXPERT_AND_ROUTER_MODULES = {"experts", "gate", "router", "shared_expert_gate"}
_MAMBA_PROJECTIONS = r".*\.(out|dt)_proj"
_OUTSIDE_LANGUAGE_MODEL = r"(?!.*language_model\.).*"


def new_adapter(model: Any, rank: int) -> Any:
    """Wrap a base model with a fresh adapter, which does not change its outputs yet."""
    prefix = layers_prefix_in_model(model)
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        task_type="CAUSAL_LM",
        target_modules=_target_modules(model, prefix),
        exclude_modules="|".join(_excluded_patterns(model, prefix)) or None,
    )
    return get_peft_model(model, config).eval()


def _target_modules(model: Any, prefix: str | None) -> list[str] | str:
    """Choose the linear layers to which vLLM applies LoRA: no vision tower, experts or routers.

    Their names have no prefix, so they hold whichever way the checkpoint is loaded.
    """
    if prefix is None:
        return "all-linear"

    paths = set()
    has_experts = False
    for layer in _layers_of(model, prefix):
        for path, module in layer.named_modules():
            if path.endswith("experts"):
                has_experts = True
            is_expert_or_router = not _EXPERT_AND_ROUTER_MODULES.isdisjoint(path.split("."))
            if isinstance(module, nn.Linear) and not is_expert_or_router:
                paths.add(path)

    if has_experts:
        # Given a bare name such as up_proj, peft would add the experts' fused weights.
        return sorted(paths)
    return sorted({path.split(".")[-1] for path in paths})


def _excluded_patterns(model: Any, prefix: str | None) -> list[str]:
    """Return patterns for the modules that a target's name matches, but that must stay frozen."""
    patterns = []
    # Mamba's kernels read these layers' weights themselves, and would miss an adapter.
    if any(type(module).__name__.endswith("Mixer") for module in model.modules()):
        patterns.append(_MAMBA_PROJECTIONS)
    if prefix is None:
        return patterns

    if "language_model" in prefix:
        patterns.append(_OUTSIDE_LANGUAGE_MODEL)
    # In the larger Gemma 4 models, these keys serve as values too. vLLM would adapt only the keys.
    for number, layer in enumerate(_layers_of(model, prefix)):
        if _keys_are_values(layer):
            patterns.append(rf".*\.layers\.{number}\.self_attn\.k_proj")
    return patterns


def _layers_of(model: Any, prefix: str) -> Any:
    return model.get_submodule(prefix.removesuffix("."))


def _keys_are_values(layer: Any) -> bool:
    attention = getattr(layer, "self_attn", None)
    return hasattr(attention, "k_proj") and getattr(attention, "v_proj", None) is None


def load_adapter(model: Any, path: Path, name: str = TRAINED, *, trainable: bool = False) -> Any:
    """Add the adapter at `path` to a base model, or to a model that has adapters already."""
    check_adapter(path)
    _check_is_plain_lora(path)

    options: dict[str, Any] = {
        "is_trainable": trainable,
        # Frozen weights stay in the model's precision, which saves a cast in every pass.
        "autocast_adapter_dtype": trainable,
        "key_mapping": key_mapping_for(model),
    }
    if isinstance(model, PeftModel):
        model.load_adapter(str(path), name, **options)
    else:
        model = PeftModel.from_pretrained(model, str(path), name, **options)
    return model.eval()


def check_adapter(path: Path) -> None:
    """Raise a UserError unless the folder holds an adapter's files."""
    for filename in ("adapter_config.json", _WEIGHTS_FILE):
        if not (path / filename).is_file():
            raise UserError(f"There is no adapter at {path}: {filename} is missing.")


def _check_is_plain_lora(path: Path) -> None:
    """Raise a UserError if the adapter has more than low-rank weights for the inner layers."""
    config = LoraConfig.from_pretrained(str(path))
    if config.use_dora or config.modules_to_save or config.lora_bias or config.bias != "none":
        raise UserError(f"The adapter at {path} is more than plain LoRA, which alone is served.")

    with safe_open(path / _WEIGHTS_FILE, "pt") as file:
        keys = file.keys()
    if any(".lm_head.lora_" in key for key in keys):
        raise UserError(f"The adapter at {path} changes lm_head, which is not supported.")


def trainable_weights(model: Any) -> Weights:
    """Return the parameters of the adapter that is being trained, and not copies of them."""
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def snapshot(model: Any) -> Weights:
    """Return a copy of the trainable weights."""
    return {name: weight.detach().clone() for name, weight in trainable_weights(model).items()}


def restore(model: Any, weights: Weights) -> None:
    """Copy a snapshot into the model's trainable weights."""
    for name, weight in trainable_weights(model).items():
        weight.data.copy_(weights[name])


@contextmanager
def weights_set_to(model: Any, weights: Weights) -> Iterator[None]:
    """Give the model these weights inside the block, and its own again after it."""
    current = snapshot(model)
    restore(model, weights)
    try:
        yield
    finally:
        restore(model, current)


def export(model: Any, weights: Weights, folder: Path) -> Path:
    """Save an adapter with these weights, under the keys that vLLM applies."""
    shutil.rmtree(folder, ignore_errors=True)
    with weights_set_to(model, weights):
        model.save_pretrained(folder, save_embedding_layers=False)
    # peft also writes an empty model card.
    (folder / "README.md").unlink(missing_ok=True)

    checkpoint_prefix = getattr(model, "checkpoint_layers_prefix", None)
    if checkpoint_prefix is not None and checkpoint_prefix != layers_prefix_in_model(model):
        rename_saved_keys(folder / _WEIGHTS_FILE, str(checkpoint_prefix))
    return folder
