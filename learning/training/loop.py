"""The GRPO loop.

It departs from the paper (DeepSeekMath, Shao et al., 2024) in these ways:

- A group's centred rewards are by default divided by (mean - minimum), and not
  by their standard deviation, so that a rare success counts fully.
- With `advantage` set to `best`, only a group's best rollouts have an advantage, as in RAFT
  (Dong et al., 2023).
- Before they are centred, rewards are lowered where needed so that a finished rollout ranks above
  one that was cut off, and both rank above a vetoed one.
- A group whose rewards hardly differ is skipped.
- The loss is a mean over all the batch's tokens, and not a mean of each rollout's own mean.
- Each batch gives one update, so a capped importance ratio takes the place of PPO's clipping.
- The KL penalty is off by default. If it is on, it is measured from the policy at GRPO's start.

The loop knows nothing of hardware or architectures. Each part of a step lives here:

- drawing tasks: `task_order.py`
- sampling and scoring their rollouts: `rollout_collector.py` and `scoring.py`
- advantages: `grpo.py`, with the maths in `advantages.py`
- the loss: `learning/backends/loss.py`
- the watch for reward hacking: `hack_detection/`
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from learning.backends.protocol import Backend
from learning.errors import Paused
from learning.rewards.terms import Rubric
from learning.training import grpo
from learning.training.checkpoint import Checkpoint, CheckpointSaved, TrainerState, save_checkpoint
from learning.training.config import TrainingConfig
from learning.training.divergence import checked_mismatch, kl_divergence
from learning.training.groups import Group
from learning.training.hack_detection.detectors import extend_history
from learning.training.hack_detection.signals import step_signals
from learning.training.metrics import step_metrics
from learning.training.optimiser import Optimiser, linear_warmup_and_decay
from learning.training.records import StepMetrics
from learning.training.rollout_sources import RolloutSource

ReportStep = Callable[[str, int, int, StepMetrics, Sequence[Group]], None]
"""Takes the stage, the step, the stage's number of steps, and the step's metrics and groups."""


@dataclass(frozen=True)
class GrpoLoop:
    """The parts that a GRPO step needs. `Trainer` puts them together."""

    config: TrainingConfig
    rubric: Rubric
    backend: Backend
    optimiser: Optimiser
    source: RolloutSource
    validate: Callable[[], float | None]
    """Returns the present policy's mean reward on the validation tasks, if there are any."""
    report: ReportStep
    check_for_hacks: Callable[[Sequence[Group]], None]
    """Raises where the steps so far look like reward hacking."""
    pause_wanted: Callable[[], Paused | None]
    checkpoint_saved: CheckpointSaved

    def run(self, checkpoint: Checkpoint, file: Path) -> None:
        """Train on from `checkpoint`, and save it in `file` at each validation or pause."""
        config = self.config
        state = checkpoint.state
        # The weights at step 0 are those after the warm start.
        start_weights = checkpoint.weights_at[0]
        total_steps = config.steps or 0

        for step in range(state.step + 1, total_steps + 1):
            if self._has_stopped_improving(state):
                return
            started = time.perf_counter()

            # 1. Draw tasks, sample a group of rollouts for each, and score them with the rubric.
            batch = self.source.batch_for(step)
            if batch is None:
                return
            groups = batch.groups

            # 2. Give each rollout an advantage: how far its reward is above its group's mean.
            for group in groups:
                grpo.set_advantages(group, config)
            self.source.note_advantages(groups)
            metrics = step_metrics(groups)

            # A server that sampled with the wrong weights stops the run before it is trained on.
            if batch.server_weights:
                metrics.mismatch = checked_mismatch(
                    self.backend, groups, batch.server_weights, config.allowed_mismatch
                )

            is_validating = step % config.validate_every == 0 or step == total_steps
            pause = self.pause_wanted()
            is_saving = is_validating or pause is not None

            # Nothing is sampled ahead across a checkpoint, so that a resumed run samples exactly
            # as an unbroken one does.
            if config.overlap and not is_saving:
                self.source.prefetch(step + 1)

            # 3. Update the adapter once, towards the rollouts with a positive advantage.
            has_gradients = grpo.compute_gradients(
                self.backend, groups, config, anchor=start_weights
            )
            if has_gradients:
                self.optimiser.update(linear_warmup_and_decay(step, total_steps))
            metrics.tokens_per_second = metrics.tokens / (time.perf_counter() - started)

            # 4. Every few steps, score the updated policy on tasks that it is not trained on.
            validation_score = None
            if is_validating:
                validation_score = self.validate()
                metrics.validation = validation_score
                metrics.kl = kl_divergence(self.backend, groups, start_weights)

            # 5. Report the step, and stop if the policy seems to be fooling its reward.
            metrics.seconds = time.perf_counter() - started
            self.report("grpo", step, total_steps, metrics, groups)
            signals = step_signals(step, groups, self.rubric, validation_score)
            extend_history(state.signals, signals)
            self.check_for_hacks(groups)

            # 6. Save. The run's adapter will be the saved step that validated best.
            if is_saving:
                state.advance_to(step, validation_score)
                save_checkpoint(file, checkpoint, self.backend.model, self.optimiser)
                self.checkpoint_saved(file)
            if pause and step < total_steps:
                raise pause

    def _has_stopped_improving(self, state: TrainerState) -> bool:
        """Say whether `patience` validations have passed since the last one that rose."""
        if not self.config.patience:
            return False
        interval = self.config.validate_every
        validations_since = state.step // interval - state.improved_at // interval
        return validations_since >= self.config.patience
