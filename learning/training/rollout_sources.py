"""Where each step's rollouts come from: the run's own tasks here, or a caller's loop."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from learning.models import lora
from learning.sampling.protocol import Sample, Sampler
from learning.training.groups import TokenisedTask
from learning.training.rollout_collector import Batch, RolloutCollector
from learning.training.task_order import TaskOrder
from learning.training.tokenising import Tokeniser


class RolloutSource(Protocol):
    def batch_for(self, step: int) -> Batch | None:
        """Return the step's scored rollouts, or None where there will be no more."""

    def prefetch(self, step: int) -> None:
        """Begin the next step's batch under the present weights, which are about to change."""


@dataclass
class TaskRollouts:
    draws: TaskOrder
    tokeniser: Tokeniser
    collector: RolloutCollector
    sampler: Sampler
    background: Executor
    _ahead: Future[Batch] | None = None

    def batch_for(self, step: int) -> Batch:
        if self._ahead:
            batch = self._ahead.result()
            self._ahead = None
        else:
            batch = self.collector.collect(self._draw(), self.sampler, step)
        self.draws.note(batch.groups)
        return batch

    def prefetch(self, step: int) -> None:
        items = self._draw()
        session = self.sampler.session()
        if self.sampler.is_remote:
            published = lora.snapshot(self.collector.policy.model)
            self._ahead = self.background.submit(self._from_server, items, session, step, published)
        else:
            # The sampler reads the weights that the update writes, so only the scoring overlaps.
            with session as sample:
                attempts = self.collector.rollouts(items, sample, step, version=step - 2)
            self._ahead = self.background.submit(self.collector.scored, attempts, None)

    def _from_server(
        self,
        items: Sequence[TokenisedTask],
        session: AbstractContextManager[Sample],
        step: int,
        published: lora.Weights,
    ) -> Batch:
        with session as sample:
            attempts = self.collector.rollouts(items, sample, step, version=step - 2)
        return self.collector.scored(attempts, published)

    def _draw(self) -> list[TokenisedTask]:
        return self.tokeniser.tasks(self.draws.next(self.collector.config.tasks_per_step))
