"""Scores the policy on tasks that it is not trained on, decoding as the gate does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learning.hardware import return_freed_memory
from learning.rewards.terms import Rubric
from learning.sampling.protocol import Sampler
from learning.training.groups import TokenisedTask
from learning.training.metrics import check_scoring
from learning.training.rollout_collector import RolloutCollector
from learning.training.scoring import UnscoredGroup, graded

_EPISODES_IN_A_TREE = 48


@dataclass(frozen=True)
class Validator:
    collector: RolloutCollector
    sampler: Sampler
    in_process: Sampler
    """For requests with a schema or a forced call, to which only it can hold a reply."""

    def mean_reward(self, items: Sequence[TokenisedTask]) -> float | None:
        """A reply that is cut off, vetoed or outside its schema earns nothing."""
        return_freed_memory()
        grader = self.collector.grader
        groups = self.collector.scored(self._attempts(items), None).groups
        # Or a checkpoint that leaves the recordings would be judged on its few survivors.
        lowest = -sum(term.weight for term in grader.rubric.terms if term.role == "penalty")
        rewards = [lowest for group in groups for failure in group.dropped if failure.unrecorded]
        for member in (member for group in groups for member in group.rollouts):
            cut_off = self.collector.config.demote_cut_off and not member.rollout.finished
            unfit = cut_off or member.breaks_schema or member.grade.vetoed
            if (reward := member.grade.reward) is not None:
                rewards.append(min(0.0, reward) if unfit else reward)
        return float(np.mean(rewards)) if rewards else None

    def agreement(self, items: Sequence[TokenisedTask]) -> list[float]:
        """Score one reply to each task against its reference alone, as the gate would."""
        grader = self.collector.grader
        term = grader.rubric.reference_term.model_copy(update={"role": "reward"})
        groups = graded(replace(grader, rubric=Rubric(terms=[term])), self._attempts(items))
        check_scoring(groups)
        rewards = (member.grade.reward for group in groups for member in group.rollouts)
        return [reward for reward in rewards if reward is not None]

    def _attempts(self, items: Sequence[TokenisedTask]) -> list[UnscoredGroup]:
        if not self.sampler.is_remote:
            return self._attempts_with(self.sampler, items)
        constrained = [item for item in items if item.task.prompt.settings.is_constrained]
        free = [item for item in items if not item.task.prompt.settings.is_constrained]
        on_server = self._attempts_with(self.sampler, free)
        return on_server + self._attempts_with(self.in_process, constrained)

    def _attempts_with(
        self, sampler: Sampler, items: Sequence[TokenisedTask]
    ) -> list[UnscoredGroup]:
        size = len(items) + 1
        if not sampler.is_remote and any(item.task.episode for item in items):
            size = _EPISODES_IN_A_TREE
        attempts = []
        for start in range(0, len(items), size):
            with sampler.session() as sample:
                attempts += self.collector.as_served(items[start : start + size], sample)
        return attempts
