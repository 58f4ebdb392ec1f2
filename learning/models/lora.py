"""LoRA adapters in peft's format."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor

from learning.errors import UserError

TRAINED = "default"


def new_adapter(model: Any, rank: int) -> Any:
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return get_peft_model(model, config).eval()


def load_adapter(model: Any, path: Path, name: str = TRAINED, *, trainable: bool = False) -> Any:
    """Add the adapter at `path` to a base model, or to a model that has adapters already."""
    check_adapter(path)
    config = LoraConfig.from_pretrained(str(path))
    if config.use_dora or config.modules_to_save or config.lora_bias or config.bias != "none":
        raise UserError(f"The adapter at {path} is more than plain LoRA, which alone is served.")
    # Frozen weights stay in the model's precision, which saves a cast in every pass.
    options: dict[str, Any] = {"is_trainable": trainable, "autocast_adapter_dtype": trainable}
    if isinstance(model, PeftModel):
        model.load_adapter(str(path), name, **options)
    else:
        model = PeftModel.from_pretrained(model, str(path), name, **options)
    return model.eval()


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


@contextmanager
def weights_set_to(model: Any, weights: dict[str, Tensor]) -> Iterator[None]:
    current = snapshot(model)
    restore(model, weights)
    try:
        yield
    finally:
        restore(model, current)


def export(model: Any, weights: dict[str, Tensor], folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    with weights_set_to(model, weights):
        model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)
    return folder
