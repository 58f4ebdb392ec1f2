"""Supervised training on corrections, replies flagged good, and a teacher's replies.

With enough validation examples, the learning rate stays level for as long as validation improves,
and then falls to zero. Otherwise, or where the run names its epochs, their number is fixed.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from learning.backends.protocol import Backend
from learning.errors import Paused
from learning.models import lora
from learning.training import supervised
from learning.training.checkpoint import Checkpoint, TrainerState, load_checkpoint, save_checkpoint
from learning.training.optimiser import Optimiser, rise_and_fall
from learning.training.plan import TrainingPlan
from learning.training.validation import Validator
from learning.types import Reference, SftExample, Task

_FEWEST_VALIDATION_EXAMPLES = 10
_STEPS_WITHOUT_VALIDATION = 96
_MOST_EPOCHS = 32
_RISING_STEPS = 8
_SHORTEST_ROUND = 16
_LONGEST_ROUND = 200
_PATIENCE_STEPS = 32
_LEAST_FALL_IN_LOSS = 0.03
_SAVES_EVERY = 50


@dataclass(frozen=True)
class WarmStartSchedule:
    steps_per_epoch: int
    fixed_steps: int | None
    """None where validation decides."""

    @classmethod
    def of(cls, plan: TrainingPlan) -> "WarmStartSchedule":
        per_epoch = math.ceil(len(plan.examples) / (plan.config.warm_start_batch or 1))
        epochs = plan.config.warm_start_epochs
        if epochs is None and len(plan.validation_examples) < _FEWEST_VALIDATION_EXAMPLES:
            epochs = min(max(2, math.ceil(_STEPS_WITHOUT_VALIDATION / per_epoch)), _MOST_EPOCHS)
        return cls(per_epoch, None if epochs is None else epochs * per_epoch)

    @property
    def round_steps(self) -> int:
        """The steps from one validation to the next."""
        return min(max(self.steps_per_epoch, _SHORTEST_ROUND), _LONGEST_ROUND)

    @property
    def usual_steps(self) -> int:
        """A guess for forecasts, since validation has not been seen yet."""
        return self.last_step(max(2 * self.steps_per_epoch, 3 * self.round_steps))

    def fall_begins(self, improved_at: int) -> int:
        """Return the step after which the rate falls, unless validation improves again by then."""
        step = max(improved_at + _PATIENCE_STEPS, self.steps_per_epoch)
        step = min(step, _MOST_EPOCHS * self.steps_per_epoch)
        return math.ceil(step / self.round_steps) * self.round_steps

    def last_step(self, improved_at: int) -> int:
        if self.fixed_steps is not None:
            return self.fixed_steps
        begins = self.fall_begins(improved_at)
        return begins + max(_SHORTEST_ROUND, begins // 4)

    def share_of_rate(self, step: int, improved_at: int) -> float:
        if self.fixed_steps is not None:
            return rise_and_fall(step, self.fixed_steps)
        last = self.last_step(improved_at)
        falling = (last + 1 - step) / (last + 1 - self.fall_begins(improved_at))
        return min(step / _RISING_STEPS, 1, falling)

    def validates_at(self, step: int, improved_at: int) -> bool:
        level = step % self.round_steps == 0 and step <= self.fall_begins(improved_at)
        return self.fixed_steps is None and (level or step == self.last_step(improved_at))


@dataclass
class WarmStart:
    plan: TrainingPlan
    backend: Backend
    validator: Validator
    report: Callable[[int, int, dict[str, Any]], None]
    """Takes the step, the number of steps as it now stands, and the step's metrics."""
    pause_wanted: Callable[[], Paused | None]

    def run(self, file: Path) -> int:
        """Train, from the checkpoint in `file` if there is one. Return the number of epochs."""
        schedule = WarmStartSchedule.of(self.plan)
        model = self.backend.model
        optimiser = Optimiser(model, self.plan.config.warm_start_rate or 0)
        state = Checkpoint(TrainerState(), {0: lora.snapshot(model)})
        if file.exists():
            state = load_checkpoint(file, model, optimiser)
        progress = state.progress
        batches = islice(self._batches(schedule.steps_per_epoch), progress.step, None)

        while progress.step < schedule.last_step(progress.improved_at):
            started = time.perf_counter()
            progress.step += 1
            examples = self.plan.tokeniser.examples(next(batches))
            share = schedule.share_of_rate(progress.step, progress.improved_at)
            metrics = {"loss": supervised.compute_gradients(self.backend, examples)}
            optimiser.update(share)
            validating = schedule.validates_at(progress.step, progress.improved_at)
            if validating:
                level = progress.step <= schedule.fall_begins(progress.improved_at)
                metrics |= self._validate(progress, may_go_on=level)
            metrics["seconds"] = time.perf_counter() - started
            self.report(progress.step, schedule.last_step(progress.improved_at), metrics)
            pause = self.pause_wanted()
            if pause or validating or progress.step % _SAVES_EVERY == 0:
                save_checkpoint(file, state, model, optimiser)
            if pause:
                raise pause

        if progress.best_step:
            lora.restore(model, state.earlier[progress.best_step])
        return math.ceil(progress.step / schedule.steps_per_epoch)

    def _batches(self, steps_per_epoch: int) -> Iterator[list[SftExample]]:
        """One conversation's turns stay together, since they share most of their tokens."""
        by_trace = defaultdict[str, list[SftExample]](list)
        for example in self.plan.examples:
            by_trace[example.trace_id or example.id].append(example)
        conversations = [*by_trace.values()]
        rng = np.random.default_rng(self.plan.config.seed)
        while True:
            runs = [conversations[position] for position in rng.permutation(len(conversations))]
            if len(runs) < steps_per_epoch:
                # The conversations are longer than a batch, so they have to be cut.
                runs = [[example] for run in runs for example in run]
            for part in np.array_split(np.arange(len(runs)), steps_per_epoch):
                yield [example for position in part for example in runs[position]]

    def _validate(self, progress: TrainerState, *, may_go_on: bool) -> dict[str, float]:
        """Early on, no reply may be right yet, so a falling loss counts as improvement too."""
        demonstrations = self.plan.validation_examples
        examples = self.plan.tokeniser.examples(demonstrations)
        tokens = sum(len(example.reply) for example in examples)
        loss = -sum(supervised.log_likelihoods(self.backend, examples)) / max(tokens, 1)
        tasks = [Task(own.id, own.prompt, Reference(own.reply)) for own in demonstrations]
        scores = self.validator.agreement(self.plan.tokeniser.tasks(tasks)) or [0.0]
        score = float(np.mean(scores))

        noise = float(np.std(scores)) / math.sqrt(len(scores))
        best_score = -math.inf if progress.best_score is None else progress.best_score
        lowest_loss = math.inf if progress.lowest_loss is None else progress.lowest_loss
        rising = score > progress.improved_score + noise
        falling = loss < (1 - _LEAST_FALL_IN_LOSS) * lowest_loss and best_score < 1
        if may_go_on and (rising or falling):
            progress.improved_at = progress.step
            progress.improved_score = max(progress.improved_score, score)
            progress.lowest_loss = min(lowest_loss, loss)
        # A later checkpoint has learnt more, so it is kept unless it is worse beyond the noise.
        if score >= best_score - noise:
            progress.best_step = progress.step
        progress.best_score = max(best_score, score)
        return {"validation": score, "validation_loss": loss}
