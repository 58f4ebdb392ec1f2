"""The GRPO loop: collect scored rollouts, compute advantages, update, validate, and save.

It knows nothing of hardware or architectures. `grpo.py` says how the update departs from the paper.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from learning.backends.protocol import Backend
from learning.errors import Paused
from learning.rewards.terms import Rubric
from learning.training import grpo
from learning.training.checkpoint import Checkpoint, save_checkpoint
from learning.training.config import TrainingConfig
from learning.training.divergence import checked_mismatch, kl_from
from learning.training.groups import Group
from learning.training.hack_detection.detectors import REMEMBERED, WINDOW
from learning.training.hack_detection.signals import signals_of
from learning.training.metrics import step_metrics
from learning.training.optimiser import Optimiser, rise_and_fall
from learning.training.rollout_sources import RolloutSource

Report = Callable[[str, int, int, dict[str, Any], Sequence[Group]], None]
"""Takes the stage, the step, the stage's number of steps, and the step's metrics and groups."""


@dataclass(frozen=True)
class GrpoLoop:
    config: TrainingConfig
    rubric: Rubric
    backend: Backend
    optimiser: Optimiser
    source: RolloutSource
    validate: Callable[[], float | None]
    report: Report
    watch: Callable[[Sequence[Group]], None]
    """Raises where the steps so far look like reward hacking."""
    pause_wanted: Callable[[], Paused | None]

    def run(self, state: Checkpoint, file: Path) -> None:
        """Go on from `state`, and save it in `file` at each validation."""
        config = self.config
        progress = state.progress
        steps = config.steps or 0
        start = state.earlier[0]

        for step in range(progress.step + 1, steps + 1):
            started = time.perf_counter()
            batch = self.source.batch_for(step)
            if batch is None:
                return
            groups = batch.groups
            for group in groups:
                grpo.set_advantages(group, config)

            metrics = step_metrics(groups)
            if batch.published:
                metrics["mismatch"] = checked_mismatch(
                    self.backend, groups, batch.published, config.allowed_mismatch
                )
            validating = step % config.validate_every == 0 or step == steps
            pause = self.pause_wanted()
            # Not across a checkpoint, so that a resumed run samples as an unbroken one does.
            if config.overlap and not (validating or pause):
                self.source.prefetch(step + 1)

            if grpo.compute_gradients(self.backend, groups, config, anchor=start):
                self.optimiser.update(rise_and_fall(step, steps))
            metrics["tokens_per_second"] = metrics["tokens"] / (time.perf_counter() - started)

            signals = signals_of(step, groups, self.rubric)
            if validating:
                signals.validation = self.validate()
                metrics["validation"] = signals.validation
                metrics["kl"] = kl_from(self.backend, groups, start)
            metrics["seconds"] = time.perf_counter() - started
            self.report("grpo", step, steps, metrics, groups)
            progress.signals.append(signals)
            del progress.signals[WINDOW:-REMEMBERED]
            self.watch(groups)

            if validating or pause:
                progress.reach(step, signals.validation)
                save_checkpoint(file, state, self.backend.model, self.optimiser)
            if pause and step < steps:
                raise pause
