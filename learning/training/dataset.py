"""Tokenised tasks, the settings that follow from them, and the order in which they are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from learning.conversation import Task
from learning.rewards.rubric import Grader
from learning.rewards.terms import JudgeTerm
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
    prompted = (Prompted(task, policy.chat.prompt(task.prompt.messages)) for task in tasks)
    return [item for item in prompted if len(item.tokens) <= config.max_prompt_tokens]


@dataclass(frozen=True)
class Derived:
    """The settings that a config may leave open."""

    max_new_tokens: int
    group_size: int
    warm_start_rate: float
    rate: float

    @classmethod
    def resolve(
        cls, config: TrainingConfig, policy: Policy, grader: Grader, tasks: Sequence[Task]
    ) -> Self:
        replies = [task.reference for task in tasks if task.reference is not None]
        replies = replies or [task.output for task in tasks]
        longest = max(len(policy.chat.reply(reply)) for reply in replies)
        max_new_tokens = config.max_new_tokens or min(2 * longest, _LONGEST_DEFAULT_REPLY)
        # Short replies mostly coincide, so a large group costs little and finds rare successes.
        judged = any(isinstance(term, JudgeTerm) for term in grader.rubric.terms)
        cheap_groups = max_new_tokens <= _SHORT_REPLY and not judged
        small = policy.model.num_parameters() < _SMALL_MODEL
        return cls(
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
