"""Trains the warm start on a quarter, a half and all of the labels, and scores it each time.

Every point starts from the base model, since an adapter has already seen the labels. No point
runs GRPO, or learns from a task that has no right reply.
"""

import gc
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Self

from learning.datasets.dataset import Dataset
from learning.environments.environment import Environment
from learning.errors import Paused, UserError
from learning.hardware import return_freed_memory
from learning.models.policy import BaseModelInfo
from learning.rewards.grader import Grader
from learning.rewards.score import PASS_MARK
from learning.rewards.terms import Rubric
from learning.stats.learning_curve import check_sample_sizes
from learning.training.backend_setup import backend_for, load_policy_for, with_adapter
from learning.training.checkpoint import CheckpointSaved
from learning.training.config import TrainingConfig
from learning.training.loop import ReportStep
from learning.training.plan import TrainingData, TrainingPlan
from learning.training.rollout_collector import RolloutCollector
from learning.training.run import Trainer
from learning.training.tokenising import Tokeniser
from learning.types import Answer, Reference, SftExample, Task, digest

_DIVISORS = (4, 2, 1)
_MAX_FAILED_SHARE = 0.1


@dataclass(frozen=True)
class Subset:
    """The conversations that one point trains on."""

    examples: list[SftExample]
    conversations: int
    labels: int


@dataclass(frozen=True)
class CurvePlan:
    """What each point trains on, and the tasks and settings that all of them share."""

    base: BaseModelInfo
    config: TrainingConfig
    rubric: Rubric
    """It has only the term by which the gate compares a reply with its reference."""
    subsets: list[Subset]
    """Each holds all of the one before it."""
    validation_tasks: list[Task]
    validation_examples: list[SftExample]

    @classmethod
    def of(
        cls,
        base: BaseModelInfo,
        rubric: Rubric,
        config: TrainingConfig,
        *,
        train: Dataset,
        validation: Dataset,
    ) -> Self:
        """Plan a curve, or raise `UserError` if there are too few labels for one."""
        reference_term = rubric.reference_term.model_copy(update={"role": "reward"})
        rubric = Rubric(terms=[reference_term])
        data = TrainingData(
            tasks=train.tasks,
            examples=train.demonstrations,
            validation_tasks=_tasks_with_a_right_reply(validation),
            validation_examples=validation.demonstrations,
        )
        # This settles the rate and the limits once, so that the points differ only in their labels.
        warm_start_only = config.model_copy(update={"steps": 0, "rollouts": "trainer"})
        whole = TrainingPlan.of(base, rubric, warm_start_only, data)
        if whole.obstacle and train.demonstrations:
            raise UserError(whole.obstacle)

        conversations = _shuffled_conversations(whole.examples, config.seed)
        units = {task.sampling_unit for task in whole.validation_tasks}
        check_sample_sizes(conversations=len(conversations), validation_units=len(units))

        return cls(
            base=base,
            config=whole.config,
            rubric=rubric,
            subsets=_nested_subsets(conversations, _labels_by_example(train, whole.examples)),
            validation_tasks=whole.validation_tasks,
            validation_examples=whole.validation_examples,
        )

    @property
    def fingerprint(self) -> str:
        """Return a hash that is equal for two plans only if their points can share a curve."""
        examples = [example.content_id for example in self.subsets[-1].examples]
        tasks = [[task.id, task.reference.text] for task in self.validation_tasks]
        sizes = [subset.labels for subset in self.subsets]
        return digest([examples, tasks, sizes, self.config.model_dump()])


def _tasks_with_a_right_reply(validation: Dataset) -> list[Task]:
    """Return a task for each turn with a right reply. An agent is asked for one next action."""
    groups = {task.trace_id: task.group for task in validation.tasks}
    return [
        Task(
            example.id,
            example.prompt,
            Reference(example.reply),
            trace_id=example.trace_id,
            group=groups.get(example.trace_id, ""),
        )
        for example in validation.demonstrations
    ]


def _shuffled_conversations(examples: Sequence[SftExample], seed: int) -> list[list[SftExample]]:
    by_trace = defaultdict[str, list[SftExample]](list)
    for example in examples:
        by_trace[example.trace_id or example.id].append(example)
    conversations = list(by_trace.values())
    random.Random(seed).shuffle(conversations)
    return conversations


def _labels_by_example(train: Dataset, examples: Sequence[SftExample]) -> Counter[str]:
    """Count each label once, under the first example that it bears on."""
    example_ids = {example.id for example in examples}
    counts = Counter[str]()
    for label in train.ledger.labels:
        own_ids = [task_id for task_id in label.task_ids if task_id in example_ids]
        counts.update(own_ids[:1])
    return counts


def _nested_subsets(
    conversations: Sequence[list[SftExample]], labels_by_example: Counter[str]
) -> list[Subset]:
    subsets = []
    for divisor in _DIVISORS:
        chosen = conversations[: len(conversations) // divisor]
        examples = []
        labels = 0
        for conversation in chosen:
            examples += conversation
            own_labels = sum(labels_by_example[example.id] for example in conversation)
            # Its one label may have been counted under another conversation with the same opening.
            labels += max(own_labels, 1)
        subsets.append(Subset(examples, conversations=len(chosen), labels=labels))
    return subsets


def measure_point(
    plan: CurvePlan,
    subset: Subset,
    *,
    grader: Grader,
    folder: Path,
    report: ReportStep = lambda *_: None,
    pause_wanted: Callable[[], Paused | None] = lambda: None,
    checkpoint_saved: CheckpointSaved = lambda _: None,
) -> list[float | None]:
    """Train on a subset, and return the mean score of each validation conversation or group.

    `grader` has the plan's rubric. Training goes on from the checkpoint in `folder`, if it has one.
    """
    _free_the_last_model()
    adapter = _train(plan, subset, grader, folder, report, pause_wanted, checkpoint_saved)
    _free_the_last_model()
    answers = _answer_validation_tasks(plan, adapter, grader)
    return score_by_unit(grader, plan.validation_tasks, answers)


def _free_the_last_model() -> None:
    # A model's hooks form cycles, so its memory waits for the collector.
    gc.collect()
    return_freed_memory()


def _train(
    plan: CurvePlan,
    subset: Subset,
    grader: Grader,
    folder: Path,
    report: ReportStep,
    pause_wanted: Callable[[], Paused | None],
    checkpoint_saved: CheckpointSaved,
) -> Path:
    """Run the warm start on a fresh base model, and return its adapter's folder."""
    data = TrainingData(examples=subset.examples, validation_examples=plan.validation_examples)
    folder.mkdir(parents=True, exist_ok=True)
    trainer = Trainer(
        policy=load_policy_for(plan.base.name, plan.config),
        parent=None,
        plan=TrainingPlan.of(plan.base, plan.rubric, plan.config, data),
        grader=grader,
        report=report,
        pause_wanted=pause_wanted,
        checkpoint_saved=checkpoint_saved,
    )
    return trainer.run(folder).adapter


def _answer_validation_tasks(plan: CurvePlan, adapter: Path, grader: Grader) -> list[Answer]:
    """Have the saved adapter answer each task once, decoded as the gate would decode it."""
    config = plan.config
    policy = with_adapter(load_policy_for(plan.base.name, config), adapter, config)
    collector = RolloutCollector(policy, grader, config, Environment())
    tasks = Tokeniser(policy.chat, config.thinking).tasks(plan.validation_tasks)

    with closing(backend_for(policy, config)) as backend:
        sampler = backend.sampler(policy.chat.stop_tokens)
        with sampler.session() as sample:
            groups = collector.sample_as_served(tasks, sample)
    return [answer for group in groups for answer in group.answers]


def score_by_unit(
    grader: Grader, tasks: Sequence[Task], answers: Sequence[Answer]
) -> list[float | None]:
    """Return the mean score of each of the tasks' units, or None where none could be scored."""
    term = grader.rubric.reference_term
    scores = grader.score(term, answers)

    values_by_unit: dict[str, list[float]] = {task.sampling_unit: [] for task in tasks}
    for answer, score in zip(answers, scores, strict=True):
        if score.value is None:
            continue
        # As at the gate, a near miss in meaning earns nothing.
        is_near_miss = term.match == "meaning" and score.value < PASS_MARK
        values_by_unit[answer.task.sampling_unit].append(0.0 if is_near_miss else score.value)

    errors = [score.error for score in scores if score.error]
    if len(errors) > _MAX_FAILED_SHARE * len(scores):
        raise UserError(f"{len(errors)} of {len(scores)} replies could not be scored. {errors[0]}")
    return [fmean(values) if values else None for values in values_by_unit.values()]
