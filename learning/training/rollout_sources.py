"""Where each step's rollouts come from: the run's own tasks here, or `own_loop.py`."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from learning.models import lora
from learning.sampling.protocol import Sample, Sampler
from learning.training.groups import Group, TokenisedTask
from learning.training.rollout_collector import Batch, RolloutCollector
from learning.training.scoring import UnscoredGroup
from learning.training.task_order import TaskOrder
from learning.training.tokenising import Tokeniser


class RolloutSource(Protocol):
    """What the GRPO loop takes its batches from."""

    def batch_for(self, step: int) -> Batch | None:
        """Return the step's scored rollouts, or None where there will be no more."""

    def note_advantages(self, groups: Sequence[Group]) -> None:
        """Learn which of a step's groups gave a gradient, before any later batch is drawn."""

    def prefetch(self, step: int) -> None:
        """Begin the next step's batch under the present weights, which are about to change."""


@dataclass
class TaskRollouts:
    """The usual source of rollouts, which draws from the run's own tasks."""

    task_order: TaskOrder
    tokeniser: Tokeniser
    collector: RolloutCollector
    sampler: Sampler
    background: Executor
    _prefetched: Future[Batch] | None = None

    def batch_for(self, step: int) -> Batch:
        if self._prefetched:
            batch = self._prefetched.result()
            self._prefetched = None
        else:
            batch = self.collector.collect(self._draw_tasks(), self.sampler, step)
        return batch

    def note_advantages(self, groups: Sequence[Group]) -> None:
        self.task_order.note_spread(groups)

    def prefetch(self, step: int) -> None:
        tasks = self._draw_tasks()
        session = self.sampler.session()
        if self.sampler.is_remote:
            server_weights = lora.snapshot(self.collector.policy.model)

            def sample_and_score() -> Batch:
                unscored = self._sample_ahead(tasks, session, step)
                return self.collector.score(unscored, server_weights)

            self._prefetched = self.background.submit(sample_and_score)
        else:
            # The sampler reads the weights that the update writes, so only the scoring overlaps.
            unscored = self._sample_ahead(tasks, session, step)
            self._prefetched = self.background.submit(self.collector.score, unscored)

    def _sample_ahead(
        self, tasks: Sequence[TokenisedTask], session: AbstractContextManager[Sample], step: int
    ) -> list[UnscoredGroup]:
        with session as sample:
            # These weights lack the update of the step before this one.
            return self.collector.sample_for_training(tasks, sample, step, version=step - 2)

    def _draw_tasks(self) -> list[TokenisedTask]:
        tasks = self.task_order.next_tasks(self.collector.config.tasks_per_step)
        return self.tokeniser.tasks(tasks)
