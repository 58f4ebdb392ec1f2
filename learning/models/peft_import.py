"""Checks an adapter from elsewhere against its base model, and saves it as the trainer would.

vLLM and peft both pass over weights whose names they do not expect. So the adapter is compared with
one that the trainer would make, and its config is written anew from its weights.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from safetensors import safe_open
from safetensors.torch import save_file

from learning.errors import UserError
from learning.models import lora
from learning.models.adapter_keys import (
    PEFT_PREFIX,
    layers_prefix_in_checkpoint,
    layers_prefix_in_model,
    with_layers_prefix,
)
from learning.models.peft_files import WEIGHTS_FILE, LoraLayer, PeftConfig, check_folder
from learning.models.policy import load_meta_model, revision_of

_COMMIT_LENGTH = 40


@dataclass(frozen=True)
class _Targets:
    """The layers that the trainer adapts in a base model."""

    shapes: dict[str, tuple[int, int]]
    """The input and output sizes, by the layer's name in the loaded model."""
    prefix: str | None
    config: Any


def convert_adapter(source: Path, destination: Path, base_model: str) -> str:
    """Write the adapter in `source` to a new folder, and return the base model's revision."""
    config, layers = check_folder(source)
    targets = _targets_in(base_model)
    revision = revision_of(base_model)
    _check_revision(config, base_model, revision)

    adapted = _match_layers(layers, targets, base_model)
    destination.mkdir(parents=True)
    _write_config(config, adapted, targets, base_model, destination)
    # Without the base's weights on this machine, the adapter's own names are the best guess.
    prefix = layers_prefix_in_checkpoint(base_model)
    _write_weights(source / WEIGHTS_FILE, layers, prefix, destination / WEIGHTS_FILE)
    return revision


def _targets_in(base_model: str) -> _Targets:
    base = load_meta_model(base_model)
    with torch.device("meta"):
        model = lora.new_adapter(base, rank=1)

    shapes = {}
    for name, module in model.named_modules():
        if hasattr(module, "lora_A"):
            shapes[name.removeprefix(PEFT_PREFIX)] = (module.in_features, module.out_features)
    return _Targets(shapes, layers_prefix_in_model(model), model.peft_config[lora.TRAINED])


def _check_revision(config: PeftConfig, base_model: str, revision: str) -> None:
    # A branch's name, such as main, does not say which weights it meant.
    names_a_commit = len(config.revision) == _COMMIT_LENGTH
    if names_a_commit and revision and config.revision != revision:
        raise UserError(
            f"The adapter was trained on revision {config.revision} of {base_model}, but this "
            f"machine has {revision}: download that revision."
        )


def _match_layers(layers: dict[str, LoraLayer], targets: _Targets, base_model: str) -> set[str]:
    """Return the layers' names in the loaded model, or say which one does not fit."""
    adapted = set()
    for name, layer in layers.items():
        name_in_model = with_layers_prefix(name, targets.prefix)
        shape = targets.shapes.get(name_in_model)
        if shape is None:
            raise UserError(
                f"The adapter changes {name[:200]}, which {base_model} does not have, or which is "
                "in a vision tower, an expert or a router, where LoRA is not trained or served."
            )
        if shape != (layer.in_features, layer.out_features):
            raise UserError(
                f"The adapter is for another base model: its {name} maps {layer.in_features} "
                f"features to {layer.out_features}, and that of {base_model} maps {shape[0]} to "
                f"{shape[1]}."
            )
        if name_in_model in adapted:
            raise UserError(f"The weights hold {name} twice, under two prefixes.")
        adapted.add(name_in_model)
    return adapted


def _write_config(
    config: PeftConfig, adapted: set[str], targets: _Targets, base_model: str, folder: Path
) -> None:
    alpha = config.lora_alpha
    LoraConfig(
        r=config.r,
        lora_alpha=int(alpha) if alpha.is_integer() else alpha,
        use_rslora=config.use_rslora,
        task_type="CAUSAL_LM",
        target_modules=_target_modules(adapted, targets),
        exclude_modules=targets.config.exclude_modules,
        base_model_name_or_path=base_model,
        inference_mode=True,
    ).save_pretrained(str(folder))


def _target_modules(adapted: set[str], targets: _Targets) -> list[str]:
    """Name just these layers: by their kind where every block has it, and else one by one."""
    names = []
    for kind in targets.config.target_modules:
        of_kind = {name for name in targets.shapes if f".{name}".endswith(f".{kind}")}
        if of_kind and of_kind <= adapted:
            names.append(kind)
        else:
            names += [with_layers_prefix(name, "layers.") for name in of_kind & adapted]
    return sorted(set(names))


def _write_weights(
    source: Path, layers: dict[str, LoraLayer], prefix: str | None, destination: Path
) -> None:
    weights = {}
    has_effect = False
    with safe_open(source, "pt") as file:
        for name, layer in layers.items():
            down = file.get_tensor(layer.down_key)
            up = file.get_tensor(layer.up_key)
            if not (down.isfinite().all() and up.isfinite().all()):
                raise UserError(f"The weights of {name} hold NaN or infinity: use an earlier save.")
            has_effect = has_effect or bool(down.any() and up.any())

            stem = PEFT_PREFIX + with_layers_prefix(name, prefix)
            weights[f"{stem}.lora_A.weight"] = down
            weights[f"{stem}.lora_B.weight"] = up

    if not has_effect:
        raise UserError("The adapter's matrices are zero, as before training, so it does nothing.")
    save_file(weights, destination, metadata={"format": "pt"})
