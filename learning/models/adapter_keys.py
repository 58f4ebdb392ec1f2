"""Names an adapter's weights as the base model's checkpoint names its own.

transformers may load a checkpoint that has a vision tower under other names than its files use.
vLLM goes by the files, and silently ignores an adapter's weights that match none of them.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load, save_file

from learning.models.files import model_file

# Where the language model's layers can be, with a vision tower and without one.
_LAYER_PREFIXES = ("model.language_model.layers.", "language_model.model.layers.", "model.layers.")
_ANY_PREFIX = f"(?:{'|'.join(map(re.escape, _LAYER_PREFIXES))})"
PEFT_PREFIX = "base_model.model."


def layers_prefix_in_checkpoint(name: str) -> str | None:
    """Return how the keys of the language model's layers begin, in a model that is on disk."""
    if index := model_file(name, "model.safetensors.index.json"):
        weight_map = json.loads(index.read_bytes())["weight_map"]
        return _layers_prefix(weight_map)
    if weights := model_file(name, "model.safetensors"):
        with safe_open(weights, "pt") as file:
            return _layers_prefix(file.keys())
    return None


def layers_prefix_in_model(model: Any) -> str | None:
    """Return how the layers' names begin in a loaded model, with or without adapters."""
    names = (name.removeprefix(PEFT_PREFIX) for name, _ in model.named_modules())
    return _layers_prefix(names)


def key_mapping_for(model: Any) -> dict[str, str] | None:
    """Tell peft how to rename keys on loading, whichever of the prefixes they were saved with."""
    prefix = layers_prefix_in_model(model)
    if prefix is None:
        return None
    return {f"^{_ANY_PREFIX}": prefix}


def with_layers_prefix(name: str, prefix: str | None) -> str:
    """Return a module's name with its layers under `prefix`. With no prefix, it stays."""
    if prefix is None:
        return name
    return re.sub(f"^{_ANY_PREFIX}", prefix, name)


def rename_saved_keys(weights_file: Path, layers_prefix: str) -> None:
    """Move the keys of a saved adapter to the layers under `layers_prefix`."""
    layer_key = re.compile(f"^{re.escape(PEFT_PREFIX)}{_ANY_PREFIX}")
    new_prefix = PEFT_PREFIX + layers_prefix
    weights = load(weights_file.read_bytes())

    renamed = {}
    for key, weight in weights.items():
        new_key = layer_key.sub(new_prefix, key)
        renamed[new_key] = weight
    save_file(renamed, weights_file, metadata={"format": "pt"})


def _layers_prefix(names: Iterable[str]) -> str | None:
    for name in names:
        for prefix in _LAYER_PREFIXES:
            if name.startswith(prefix):
                return prefix
    return None
