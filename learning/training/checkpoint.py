"""All that a stage needs to go on after a crash, in one safetensors file."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from learning.models import lora
from learning.training.hack_detection.signals import Signals
from learning.training.optimiser import Optimiser
from learning.training.records import LearnedTermCheck
from learning.types.records import Record

_RECENT_SAVES_KEPT = 7

# A tensor's key is "step30/NAME" for a weight as it was at step 30, or "adam4/NAME" for the
# optimiser's state of the fifth weight.
_WEIGHTS_PREFIX = "step"
_OPTIMISER_PREFIX = "adam"
_STATE_KEY = "progress"

CheckpointSaved = Callable[[Path], None]
"""Takes a checkpoint's file once it is whole, to keep a copy where another machine finds it."""

_NumberedTensors = dict[int, dict[str, Tensor]]


class TrainerState(Record):
    """How far a stage has come.

    Sampling follows from the seed and the step, so the order of tasks is the only random state.
    """

    step: int = 0
    best_step: int = 0
    start_score: float | None = None
    best_score: float | None = None

    improved_at: int = 0
    """The last step at which validation improved. The next two are the warm start's, as of then."""
    improved_score: float = 0
    lowest_loss: float | None = None
    warm_start_epochs: int = 0
    warm_start_rate: float | None = None

    no_spread_streaks: Annotated[dict[str, int], Field(alias="flat")] = {}
    draw_progress: Annotated[list[float], Field(alias="credit")] = []
    """This and `no_spread_streaks` are the state of `TaskOrder`."""
    signals: list[Signals] = []
    """What the hack watch has seen."""
    learned_term: LearnedTermCheck | None = None

    def advance_to(self, step: int, score: float | None) -> None:
        """Note a step that is saved, with its validation score.

        In a run with no validation, the latest step counts as the best.
        """
        self.step = step
        if self.best_score is None or (score is not None and score > self.best_score):
            self.improved_at = step
        if self.best_score is None or (score is not None and score >= self.best_score):
            self.best_score = score
            self.best_step = step


@dataclass
class Checkpoint:
    """A stage's state, with the adapter's weights at the steps that it may go back to."""

    state: TrainerState
    weights_at: _NumberedTensors
    """By step: the weights at the start, at the best step, and at the latest saves."""

    def keep_weights(self, model: Any) -> None:
        """Keep the model's weights as those of the present step, and forget outdated ones."""
        weights = lora.snapshot(model)
        self.weights_at[self.state.step] = {name: weight.cpu() for name, weight in weights.items()}

        recent_steps = sorted(self.weights_at)[-_RECENT_SAVES_KEPT:]
        kept_steps = {0, self.state.best_step, *recent_steps}
        self.weights_at = {step: self.weights_at[step] for step in kept_steps}


def save_checkpoint(path: Path, checkpoint: Checkpoint, model: Any, optimiser: Optimiser) -> None:
    """Add the model's weights to the checkpoint, and replace the file in one atomic step."""
    checkpoint.keep_weights(model)
    tensors = _flattened(_WEIGHTS_PREFIX, checkpoint.weights_at)
    tensors |= _flattened(_OPTIMISER_PREFIX, optimiser.moments())
    metadata = {_STATE_KEY: checkpoint.state.model_dump_json()}

    unfinished = path.with_suffix(".partial")
    try:
        with unfinished.open("wb") as file:
            file.write(save(tensors, metadata))
            file.flush()
            os.fsync(file.fileno())
        os.replace(unfinished, path)
    finally:
        # On a full disk, the run needs this space to record that the disk is full.
        unfinished.unlink(missing_ok=True)


def load_checkpoint(path: Path, model: Any, optimiser: Optimiser) -> Checkpoint:
    """Read a checkpoint, and put the model and the optimiser back as they were at its step."""
    with safe_open(path, "pt") as file:
        state = TrainerState.model_validate_json(file.metadata()[_STATE_KEY])
        keys = file.keys()
        tensors = {key: file.get_tensor(key).clone() for key in keys}

    weights_at = _unflattened(_WEIGHTS_PREFIX, tensors)
    lora.restore(model, weights_at[state.step])
    optimiser.restore_moments(_unflattened(_OPTIMISER_PREFIX, tensors))
    return Checkpoint(state, weights_at)


def _flattened(prefix: str, numbered: _NumberedTensors) -> dict[str, Tensor]:
    """Give each tensor its key in the file, which has no nesting."""
    tensors = {}
    for number, named in numbered.items():
        for name, tensor in named.items():
            tensors[f"{prefix}{number}/{name}"] = tensor.detach().cpu()
    return tensors


def _unflattened(prefix: str, tensors: dict[str, Tensor]) -> _NumberedTensors:
    """Undo `_flattened` for the keys that have this prefix."""
    numbered: _NumberedTensors = defaultdict(dict)
    for key, tensor in tensors.items():
        if key.startswith(prefix):
            number, name = key.removeprefix(prefix).split("/", 1)
            numbered[int(number)][name] = tensor
    return dict(numbered)
