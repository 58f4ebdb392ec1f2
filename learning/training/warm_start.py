"""The warm start: SFT on corrections, replies flagged good, and a teacher's replies."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from pathlib import Path

import numpy as np

from learning.backends.protocol import Backend
from learning.errors import Paused
from learning.models import lora
from learning.training import supervised
from learning.training.checkpoint import (
    Checkpoint,
    CheckpointSaved,
    TrainerState,
    load_checkpoint,
    save_checkpoint,
)
from learning.training.loop import ReportStep
from learning.training.optimiser import Optimiser
from learning.training.plan import TrainingPlan
from learning.training.rate_search import TRIAL_EXAMPLES, TRIAL_STEPS, USUAL_TRIALS, search_rate
from learning.training.records import StepMetrics
from learning.training.validation import Validator
from learning.training.value_swaps import ValueSwapper
from learning.training.warm_start_schedule import WarmStartSchedule
from learning.types import Reference, SftExample, Task

_MIN_FALL_IN_LOSS = 0.03
_SAVE_EVERY = 50


@dataclass(frozen=True)
class _ValidationResult:
    score: float
    """The mean agreement of the policy's replies with the examples' own."""
    standard_error: float
    loss: float


@dataclass
class WarmStart:
    """Trains on a plan's examples, and leaves the model with the weights that validated best."""

    plan: TrainingPlan
    backend: Backend
    validator: Validator
    report: ReportStep
    """The number of steps that it is given grows for as long as validation improves."""
    pause_wanted: Callable[[], Paused | None]
    checkpoint_saved: CheckpointSaved

    def run(self, file: Path) -> tuple[int, float]:
        """Train, from the checkpoint in `file` if there is one. Return the epochs and the rate."""
        schedule = WarmStartSchedule.of(self.plan)
        model = self.backend.model
        optimiser = Optimiser(model, self.plan.config.warm_start_rate or 0)
        if file.exists():
            checkpoint = load_checkpoint(file, model, optimiser)
        else:
            checkpoint = Checkpoint(TrainerState(), weights_at={0: lora.snapshot(model)})
            if schedule.searches_rate:
                checkpoint.state.warm_start_rate = self._search_rate(schedule)
        state = checkpoint.state
        optimiser.rate = state.warm_start_rate or optimiser.rate

        # A resumed warm start skips the batches that it has already trained on.
        batches = islice(self.batches(schedule.steps_per_epoch), state.step, None)

        while state.step < schedule.last_step(state.improved_at):
            started = time.perf_counter()
            state.step += 1
            step = state.step

            examples = self.plan.tokeniser.examples(next(batches))
            loss = supervised.compute_gradients(self.backend, examples)
            share_of_rate = schedule.share_of_rate(step, state.improved_at)
            optimiser.update(share_of_rate)
            metrics = StepMetrics(loss=loss)

            is_validating = schedule.validates_at(step, state.improved_at)
            if is_validating:
                result = self._validate()
                is_before_decay = step <= schedule.decay_begins(state.improved_at)
                _note_validation(state, result, may_extend=is_before_decay)
                metrics.validation = result.score
                metrics.validation_loss = result.loss

            metrics.seconds = time.perf_counter() - started
            total_steps = schedule.last_step(state.improved_at)
            self.report("warm_start", step, total_steps, metrics, ())

            pause = self.pause_wanted()
            if pause or is_validating or step % _SAVE_EVERY == 0:
                save_checkpoint(file, checkpoint, model, optimiser)
                self.checkpoint_saved(file)
            if pause:
                raise pause

        if state.best_step:
            lora.restore(model, checkpoint.weights_at[state.best_step])
        return math.ceil(state.step / schedule.steps_per_epoch), optimiser.rate

    def _search_rate(self, schedule: WarmStartSchedule) -> float:
        """Return the rate whose first steps give the lowest loss on validation examples."""
        model = self.backend.model
        tokeniser = self.plan.tokeniser
        validation_examples = tokeniser.examples(self.plan.validation_examples[:TRIAL_EXAMPLES])

        trials = count()

        def loss_after_trial(rate: float) -> float:
            earlier_steps = next(trials) * TRIAL_STEPS
            total_steps = max(USUAL_TRIALS * TRIAL_STEPS, earlier_steps + TRIAL_STEPS)
            optimiser = Optimiser(model, rate)
            batches = islice(self.batches(schedule.steps_per_epoch), TRIAL_STEPS)
            with lora.weights_set_to(model, lora.snapshot(model)):
                for step, batch in enumerate(batches, 1):
                    supervised.compute_gradients(self.backend, tokeniser.examples(batch))
                    optimiser.update(schedule.share_of_rate(step, improved_at=0))
                    self.report("rate_search", earlier_steps + step, total_steps, StepMetrics(), ())
                return supervised.mean_loss(self.backend, validation_examples)

        return search_rate(self.plan.config.warm_start_rate or 0, loss_after_trial)

    @cached_property
    def _swapper(self) -> ValueSwapper:
        return ValueSwapper(self.plan.examples if self.plan.config.swap_values else ())

    def batches(self, steps_per_epoch: int) -> Iterator[list[SftExample]]:
        """Yield shuffled batches without end.

        One conversation's turns stay together, since they share most of their tokens.
        """
        by_trace = defaultdict[str, list[SftExample]](list)
        for example in self.plan.examples:
            by_trace[example.trace_id or example.id].append(example)
        conversations = list(by_trace.values())
        rng = np.random.default_rng(self.plan.config.seed)

        while True:
            order = rng.permutation(len(conversations))
            pieces = [conversations[position] for position in order]
            if len(pieces) < steps_per_epoch:
                # The conversations are longer than a batch, so they have to be cut.
                pieces = [[example] for piece in pieces for example in piece]

            for positions in np.array_split(np.arange(len(pieces)), steps_per_epoch):
                batch = []
                for position in positions:
                    batch += pieces[position]
                yield [self._swapper.vary(example, rng) for example in batch]

    def _validate(self) -> _ValidationResult:
        """Measure the loss on the validation examples, and sample a reply to each."""
        examples = self.plan.validation_examples
        tokeniser = self.plan.tokeniser
        loss = supervised.mean_loss(self.backend, tokeniser.examples(examples))

        tasks = tokeniser.tasks(as_task(example) for example in examples)
        scores = self.validator.agreement(tasks) or [0.0]
        return _ValidationResult(
            score=float(np.mean(scores)),
            standard_error=float(np.std(scores)) / math.sqrt(len(scores)),
            loss=loss,
        )


def as_task(example: SftExample) -> Task:
    """Return the task of answering an example's prompt, with its reply as the reference."""
    return Task(example.id, example.prompt, Reference(example.reply))


def _note_validation(state: TrainerState, result: _ValidationResult, *, may_extend: bool) -> None:
    """Update the best step, and with `may_extend` the last step that improved."""
    best_score = -math.inf if state.best_score is None else state.best_score
    lowest_loss = math.inf if state.lowest_loss is None else state.lowest_loss

    score_rose = result.score > state.improved_score + result.standard_error
    # Early on, no reply may be right yet, so a falling loss counts as improvement too.
    loss_fell = result.loss < (1 - _MIN_FALL_IN_LOSS) * lowest_loss
    is_perfect = best_score >= 1
    has_improved = score_rose or (loss_fell and not is_perfect)
    if may_extend and has_improved:
        state.improved_at = state.step
        state.improved_score = max(state.improved_score, result.score)
        state.lowest_loss = min(lowest_loss, result.loss)

    # A later checkpoint has learnt more, so it is kept unless it is worse beyond the noise.
    if result.score >= best_score - result.standard_error:
        state.best_step = state.step
    state.best_score = max(best_score, result.score)
