"""All that GRPO needs to go on after a crash, in one safetensors file."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from learning.rollout import lora
from learning.training.optimiser import Optimiser


@dataclass
class Progress:
    """Randomness follows from the seed and the step, so there is no random state to keep."""

    start: dict[str, Tensor]
    best: dict[str, Tensor]
    start_score: float | None
    best_score: float | None
    step: int = 0
    best_step: int = 0


def save_checkpoint(path: Path, progress: Progress, model: Any, optimiser: Optimiser) -> None:
    parts = {"start": progress.start, "best": progress.best, "now": lora.trainable_weights(model)}
    parts |= {f"adam{i}": state for i, state in optimiser.adam.state_dict()["state"].items()}
    tensors = {
        f"{part}/{name}": tensor.detach().cpu().clone()
        for part, named in parts.items()
        for name, tensor in named.items()
    }
    figures = {name: value for name, value in vars(progress).items() if name not in parts}
    unfinished = path.with_suffix(".partial")
    save_file(tensors, unfinished, {"progress": json.dumps(figures)})
    os.replace(unfinished, path)


def load_checkpoint(path: Path, model: Any, optimiser: Optimiser) -> Progress:
    parts: dict[str, dict[str, Tensor]] = {}
    with safe_open(path, "pt") as file:
        figures = json.loads(file.metadata()["progress"])
        for key in list(file.keys()):
            part, name = key.split("/", 1)
            parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
    lora.restore(model, parts["now"])
    state = {int(part[4:]): named for part, named in parts.items() if part.startswith("adam")}
    optimiser.adam.load_state_dict(optimiser.adam.state_dict() | {"state": state})
    return Progress(start=parts["start"], best=parts["best"], **figures)
