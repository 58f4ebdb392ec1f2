"""Tokenised tasks, the settings that follow from them, and the order in which they are drawn."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from learning.conversation import Task
from learning.errors import UserError
from learning.rewards.rubric import Grader
from learning.rewards.terms import ANY_TASK, JudgeTerm, RankTerm, WebhookTerm
from learning.rollout.policy import Policy
from learning.training.config import TrainingConfig

_SMALL_MODEL = 500_000_000
_SHORT_REPLY, _LONGEST_DEFAULT_REPLY = 32, 512
_FAILURE_BOOST = 3.0


@dataclass(frozen=True)
class Prompted:
    task: Task
    tokens: tuple[int, ...]


def tokenise(policy: Policy, tasks: Sequence[Task], config: TrainingConfig) -> list[Prompted]:
    """Leaves out the tasks that are too long, or that the chat template refuses."""
    prompted = []
    for task in tasks:
        with suppress(UserError):
            prompted.append(Prompted(task, policy.chat.prompt(task.prompt.messages)))
    return [item for item in prompted if len(item.tokens) <= config.max_prompt_tokens]


@dataclass(frozen=True)
class Derived:
    """The settings that a config may leave open."""

    steps: int
    max_new_tokens: int
    group_size: int
    warm_start_rate: float
    rate: float

    @classmethod
    def resolve(
        cls, config: TrainingConfig, policy: Policy, grader: Grader, tasks: Sequence[Task]
    ) -> Self:
        references = [task.reference for task in tasks if task.reference is not None]
        longest = max((len(policy.chat.reply(reply)) for reply in references), default=1)
        # These terms reward tasks of any kind, whose replies a few references say nothing about.
        rewards = [term for term in grader.rubric.terms if term.role == "reward"]
        if any(isinstance(term, ANY_TASK) for term in rewards):
            outputs = [len(policy.chat.reply(t.output)) for t in tasks if t.reference is None]
            longest = max(longest, int(np.percentile(outputs or [0], 95)))
        two_passes = math.ceil(2 * len(tasks) / config.tasks_per_step)
        max_new_tokens = config.max_new_tokens or min(2 * longest, _LONGEST_DEFAULT_REPLY)
        # Short replies mostly coincide, so a large group costs little and finds rare successes.
        judged = any(
            isinstance(term, JudgeTerm | RankTerm | WebhookTerm) for term in grader.rubric.terms
        )
        cheap_groups = max_new_tokens <= _SHORT_REPLY and not judged
        small = policy.model.num_parameters() < _SMALL_MODEL
        return cls(
            steps=min(max(two_passes, 20), 40) if config.steps is None else config.steps,
            max_new_tokens=max_new_tokens,
            group_size=config.group_size or (256 if cheap_groups else 8),
            warm_start_rate=config.warm_start_rate or (1e-3 if small else 1e-4),
            rate=config.rate or (6e-4 if small else 2e-5),
        )


def draw_weights(tasks: Sequence[Task], grader: Grader) -> np.ndarray:
    """Tasks that production got wrong come up more often, where the reward can tell."""
    failure = np.array([float(task.corrected) for task in tasks])
    if grader.reward_model is not None:
        doubt = 1 - np.array(grader.reward_model([(task, task.output) for task in tasks]))
        failure = np.where([task.reference is None for task in tasks], doubt, failure)
    return np.asarray(1 + _FAILURE_BOOST * failure)


def draw_order(weights: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """`count` draws in proportion to `weights`, with each task's repeats spread evenly."""
    expected = weights / weights.sum() * count
    times = [
        ((repeat + phase) / expected[task], task)
        for task, phase in enumerate(rng.random(len(weights)))
        for repeat in range(int(expected[task]) + 2)
    ]
    return [task for _, task in sorted(times)[:count]]
