"""Scores the policy on tasks that it is not trained on, decoding as the gate does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learning.hardware import return_freed_memory
from learning.rewards.grader import Grader
from learning.rewards.terms import CheckTerm, Rubric, Term
from learning.sampling.protocol import Sampler
from learning.training.groups import TokenisedTask, all_dropped, all_rollouts
from learning.training.grpo import is_complete
from learning.training.rollout_collector import RolloutCollector
from learning.training.scoring import UnscoredGroup, raise_if_most_failed, score_groups
from learning.training.task_usage import rubric_is_ranked

_EPISODES_IN_A_TREE = 48


def reference_grader(grader: Grader, other_terms: Sequence[Term] = ()) -> Grader:
    """Return a grader whose only reward is the comparison with the reference."""
    term = grader.rubric.reference_term.model_copy(update={"role": "reward"})
    other_terms = [other for other in other_terms if other.name != term.name]
    return replace(grader, rubric=Rubric(terms=[term, *other_terms]))


@dataclass(frozen=True)
class Validator:
    """Samples one reply to each validation task, and scores it."""

    collector: RolloutCollector
    sampler: Sampler
    in_process_sampler: Sampler
    """For requests with a schema or a forced call, to which only this one can hold a reply."""

    def mean_reward(self, tasks: Sequence[TokenisedTask]) -> float | None:
        """Return the mean reward, or None if no task has one.

        A reply that is cut off, vetoed or outside its schema earns nothing.
        """
        return_freed_memory()
        groups = score_groups(self.grader_of_single_replies(), self.sample(tasks))
        raise_if_most_failed(groups)

        # An episode that replay could not follow gets the lowest reward. Otherwise a checkpoint
        # that leaves the recordings would be judged on its few episodes that do not.
        terms = self.collector.grader.rubric.terms
        lowest_reward = -sum(term.weight for term in terms if term.role == "penalty")
        rewards = [lowest_reward for failure in all_dropped(groups) if failure.unrecorded]

        for rollout in all_rollouts(groups):
            reward = rollout.grade.reward
            if reward is None:
                continue
            if rollout.grade.vetoed or not is_complete(rollout, self.collector.config):
                reward = min(0.0, reward)
            rewards.append(reward)

        if not rewards:
            return None
        return float(np.mean(rewards))

    def agreement(self, tasks: Sequence[TokenisedTask]) -> list[float]:
        """Score one reply to each task against its reference alone, as the gate would."""
        groups = score_groups(reference_grader(self.collector.grader), self.sample(tasks))
        raise_if_most_failed(groups)
        rewards = [rollout.grade.reward for rollout in all_rollouts(groups)]
        return [reward for reward in rewards if reward is not None]

    def grader_of_single_replies(self) -> Grader:
        """Return the run's grader, with the references in the place of a ranking.

        A rank term cannot score a single reply, and the judge's other calls are then spared too.
        """
        grader = self.collector.grader
        if not rubric_is_ranked(grader.rubric):
            return grader
        checks = [
            term
            for term in grader.rubric.terms
            if isinstance(term, CheckTerm) and term.role in ("penalty", "veto")
        ]
        return reference_grader(grader, checks)

    def sample(self, tasks: Sequence[TokenisedTask]) -> list[UnscoredGroup]:
        """Sample with the run's sampler, except for the tasks that a server cannot constrain."""
        if not self.sampler.is_remote:
            return self._sample_with(self.sampler, tasks)

        constrained = []
        unconstrained = []
        for tokenised in tasks:
            if tokenised.task.prompt.settings.is_constrained:
                constrained.append(tokenised)
            else:
                unconstrained.append(tokenised)

        on_server = self._sample_with(self.sampler, unconstrained)
        in_process = self._sample_with(self.in_process_sampler, constrained)
        return on_server + in_process

    def _sample_with(self, sampler: Sampler, tasks: Sequence[TokenisedTask]) -> list[UnscoredGroup]:
        """Sample all the tasks together, unless their episodes would make too large a tree."""
        tasks_in_a_session = max(len(tasks), 1)
        has_episodes = any(tokenised.task.episode for tokenised in tasks)
        if has_episodes and not sampler.is_remote:
            tasks_in_a_session = _EPISODES_IN_A_TREE

        groups = []
        for start in range(0, len(tasks), tasks_in_a_session):
            session_tasks = tasks[start : start + tasks_in_a_session]
            with sampler.session() as sample:
                groups += self.collector.sample_as_served(session_tasks, sample)
        return groups
