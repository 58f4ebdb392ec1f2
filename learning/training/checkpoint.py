"""All that a stage needs to go on after a crash, in one safetensors file."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from learning.models import lora
from learning.training.hack_detection.signals import Signals
from learning.training.optimiser import Optimiser

_RECENT_KEPT = 7


@dataclass
class TrainerState:
    """Sampling follows from the seed and the step, so the draws are the only random state."""

    step: int = 0
    best_step: int = 0
    start_score: float | None = None
    best_score: float | None = None
    improved_at: int = 0
    """The warm start's last step at which validation improved. The next two are as of then."""
    improved_score: float = 0
    lowest_loss: float | None = None
    warm_start_epochs: int = 0
    flat: dict[str, int] = field(default_factory=dict)
    credit: list[float] = field(default_factory=list)
    signals: list[Signals] = field(default_factory=list)

    def reach(self, step: int, score: float | None) -> None:
        """Note a step that is saved. With no validation, the latest is the best."""
        self.step = step
        if self.best_score is None or (score is not None and score >= self.best_score):
            self.best_score = score
            self.best_step = step


@dataclass
class Checkpoint:
    progress: TrainerState
    earlier: dict[int, dict[str, Tensor]]
    """The weights at the start, at the best step, and at the latest saves."""

    def remember(self, model: Any) -> None:
        self.earlier[self.progress.step] = {
            name: it.cpu() for name, it in lora.snapshot(model).items()
        }
        wanted = {0, self.progress.best_step, *sorted(self.earlier)[-_RECENT_KEPT:]}
        self.earlier = {step: self.earlier[step] for step in wanted}


def save_checkpoint(path: Path, checkpoint: Checkpoint, model: Any, optimiser: Optimiser) -> None:
    checkpoint.remember(model)
    parts = {f"step{step}": weights for step, weights in checkpoint.earlier.items()}
    parts |= {f"adam{i}": state for i, state in optimiser.adam.state_dict()["state"].items()}
    tensors = {
        f"{part}/{name}": tensor.detach().cpu()
        for part, named in parts.items()
        for name, tensor in named.items()
    }
    progress = TypeAdapter(TrainerState).dump_json(checkpoint.progress).decode()
    unfinished = path.with_suffix(".partial")
    try:
        with unfinished.open("wb") as file:
            file.write(save(tensors, {"progress": progress}))
            file.flush()
            os.fsync(file.fileno())
        os.replace(unfinished, path)
    finally:
        # On a full disk, the caller needs this room to say so.
        unfinished.unlink(missing_ok=True)


def load_checkpoint(path: Path, model: Any, optimiser: Optimiser) -> Checkpoint:
    parts: dict[str, dict[int, dict[str, Tensor]]] = {"step": {}, "adam": {}}
    with safe_open(path, "pt") as file:
        progress = TypeAdapter(TrainerState).validate_json(file.metadata()["progress"])
        for key in list(file.keys()):
            part, name = key.split("/", 1)
            parts[part[:4]].setdefault(int(part[4:]), {})[name] = file.get_tensor(key).clone()
    lora.restore(model, parts["step"][progress.step])
    optimiser.adam.load_state_dict(optimiser.adam.state_dict() | {"state": parts["adam"]})
    return Checkpoint(progress, parts["step"])
