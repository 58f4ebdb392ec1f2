"""How long the warm start goes on, and at which learning rate.

With enough validation examples, the learning rate stays level for as long as validation improves,
and then decays to zero. Otherwise, or where the run names its epochs, their number is fixed.
"""

import math
from dataclasses import dataclass
from typing import Self

from learning.training.optimiser import linear_warmup_and_decay
from learning.training.plan import TrainingPlan

_MIN_VALIDATION_EXAMPLES = 10
_STEPS_WITHOUT_VALIDATION = 96
_MIN_EPOCHS = 2
_MAX_EPOCHS = 32
_WARMUP_STEPS = 8
_MIN_DECAY_STEPS = 16
_MIN_VALIDATION_INTERVAL = 16
_MAX_VALIDATION_INTERVAL = 200
_PATIENCE_STEPS = 32


@dataclass(frozen=True)
class WarmStartSchedule:
    """Each method's `improved_at` is the last step at which validation improved."""

    steps_per_epoch: int
    fixed_steps: int | None
    """None where validation decides."""
    searches_rate: bool = False

    @classmethod
    def of(cls, plan: TrainingPlan) -> Self:
        """Return the schedule for a plan's examples and settings."""
        batch_size = plan.config.warm_start_batch or 1
        steps_per_epoch = math.ceil(len(plan.examples) / batch_size)

        epochs = plan.config.warm_start_epochs
        if epochs is None:
            if len(plan.validation_examples) >= _MIN_VALIDATION_EXAMPLES:
                return cls(steps_per_epoch, fixed_steps=None, searches_rate=plan.searches_rate)
            epochs = math.ceil(_STEPS_WITHOUT_VALIDATION / steps_per_epoch)
            epochs = min(max(epochs, _MIN_EPOCHS), _MAX_EPOCHS)
        return cls(steps_per_epoch, fixed_steps=epochs * steps_per_epoch)

    @property
    def validation_interval(self) -> int:
        """Return the steps from one validation to the next."""
        return min(max(self.steps_per_epoch, _MIN_VALIDATION_INTERVAL), _MAX_VALIDATION_INTERVAL)

    @property
    def usual_steps(self) -> int:
        """Guess the number of steps, for a forecast that has seen no validation."""
        return self.last_step(self._usual_improved_at)

    @property
    def usual_validations(self) -> int:
        """Count the validations in that many steps."""
        steps = range(1, self.usual_steps + 1)
        return sum(self.validates_at(step, self._usual_improved_at) for step in steps)

    @property
    def _usual_improved_at(self) -> int:
        return max(2 * self.steps_per_epoch, 3 * self.validation_interval)

    def decay_begins(self, improved_at: int) -> int:
        """Return the step after which the rate decays, unless validation improves again by then."""
        step = max(improved_at + _PATIENCE_STEPS, self.steps_per_epoch)
        step = min(step, _MAX_EPOCHS * self.steps_per_epoch)
        validations = math.ceil(step / self.validation_interval)
        return validations * self.validation_interval

    def last_step(self, improved_at: int) -> int:
        """Return the step at which the warm start ends, unless validation improves again."""
        if self.fixed_steps is not None:
            return self.fixed_steps
        decay_begins = self.decay_begins(improved_at)
        decay_steps = max(_MIN_DECAY_STEPS, decay_begins // 4)
        return decay_begins + decay_steps

    def share_of_rate(self, step: int, improved_at: int) -> float:
        """Return the share of the full learning rate to use at a step."""
        if self.fixed_steps is not None:
            return linear_warmup_and_decay(step, self.fixed_steps)
        end = self.last_step(improved_at) + 1
        warmup = step / _WARMUP_STEPS
        decay = (end - step) / (end - self.decay_begins(improved_at))
        return min(warmup, 1, decay)

    def validates_at(self, step: int, improved_at: int) -> bool:
        """Say whether to validate, which is at intervals before the decay and once after it."""
        if self.fixed_steps is not None:
            return False
        if step <= self.decay_begins(improved_at):
            return step % self.validation_interval == 0
        return step == self.last_step(improved_at)
