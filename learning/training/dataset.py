"""Tokenised tasks, and the settings that follow from them."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from learning.environment.schemas import as_offered
from learning.errors import UserError
from learning.models.policy import Policy
from learning.rewards.rubric import Grader
from learning.rewards.terms import ANY_TASK, JudgeTerm, RankTerm, WebhookTerm
from learning.training.config import TrainingConfig
from learning.training.groups import Prompted
from learning.training.logprobs import Example
from learning.training.warm_start import default_epochs
from learning.types import Demonstration, Reply, Task, text_of
from learning.types.tool_calls import calls_in

_SMALL_MODEL = 500_000_000
_SHORT_REPLY, _LONGEST_DEFAULT_REPLY = 32, 512
_OWN_LOOP_STEPS, _CALL_MARKUP, _TURNS_MEASURED = 40, 16, 500


@dataclass(frozen=True)
class Dataset:
    config: TrainingConfig
    """With nothing left open."""
    taught: dict[str, Example]
    """The warm start's examples, by task."""
    practised: list[Prompted]
    validation: list[Prompted]
    unusable: int
    """Tasks that are too long, or that the chat template refuses."""
    conversations: dict[str, str]
    """The trace of each demonstration."""

    @classmethod
    def of(
        cls,
        policy: Policy,
        grader: Grader,
        config: TrainingConfig,
        *,
        tasks: Sequence[Task],
        validation: Sequence[Task],
        supervised: Collection[str],
        demonstrations: Sequence[Demonstration],
        own_loop: bool = False,
    ) -> Self:
        items, shown = _tokenise(policy, tasks, config), _examples(policy, demonstrations, config)
        if not (items or shown or own_loop):
            raise UserError(
                f"No training task fits the chat template and {config.max_prompt_tokens} tokens."
            )
        # What a person wrote for a task overrules the teacher's reply to it.
        taught = shown | {
            item.task.id: _taught(policy, item.task) for item in items if item.task.id in supervised
        }
        if own_loop:
            config, items, validation = _for_own_loop(config), [], []
        config = _resolved(config, policy, grader, tasks, len(taught))
        taught = taught if config.warm_start_epochs else {}
        practised = [item for item in items if config.steps and grader.can_reward(item.task)]
        if not (taught or practised or own_loop):
            raise UserError(
                "There is nothing to learn from: correct some replies or flag them good, or add a "
                "check or judge term with the role reward."
            )
        referenced_first = sorted(validation, key=lambda task: not task.has_reference)
        checked = [task for task in referenced_first if grader.can_reward(task)]
        unusable = {it.id for it in tasks} - {item.task.id for item in items}
        unusable |= {it.id for it in demonstrations} - shown.keys()
        checks = _tokenise(policy, checked[: config.validation_tasks], config)
        traces = {it.id: it.trace_id for it in demonstrations if it.trace_id}
        return cls(config, taught, practised, checks, 0 if own_loop else len(unusable), traces)

    @property
    def families(self) -> list[list[Example]]:
        found: dict[str, list[Example]] = {}
        for name, example in self.taught.items():
            found.setdefault(self.conversations.get(name, name), []).append(example)
        return [*found.values()]

    @property
    def task_ids(self) -> list[str]:
        return sorted({*self.taught, *(item.task.id for item in self.practised)})


def _taught(policy: Policy, task: Task) -> Example:
    reply = Reply(task.reference or "")
    return Example(*policy.chat.example(task.prompt.messages, task.prompt.tools, reply))


def _size(policy: Policy, text: str) -> int:
    return len(policy.chat.encode(text)) + 1


def _tokenise(policy: Policy, tasks: Sequence[Task], config: TrainingConfig) -> list[Prompted]:
    prompted = []
    for task in tasks:
        with suppress(UserError):
            tokens = policy.chat.prompt(task.prompt.messages, as_offered(task.prompt.tools))
            prompted.append(Prompted(task, tokens))
    return [item for item in prompted if len(item.tokens) <= _longest(policy, config)]


def _longest(policy: Policy, config: TrainingConfig) -> int:
    return min(config.max_prompt_tokens, policy.context_length - 1)


def _examples(
    policy: Policy, demonstrations: Sequence[Demonstration], config: TrainingConfig
) -> dict[str, Example]:
    found = {}
    for demonstration in demonstrations:
        with suppress(UserError):
            *messages, last = demonstration.conversation.messages
            tools = demonstration.conversation.tools
            example = Example(*policy.chat.example(messages, tools, Reply.of(last)))
            fits = len(example.inputs) <= policy.context_length
            if fits and len(example.prompt) <= _longest(policy, config):
                found[demonstration.id] = example
    return found


def _for_own_loop(config: TrainingConfig) -> TrainingConfig:
    """Every version is saved, since the caller holds samples of it."""
    return config.model_copy(
        update={
            "validate_every": 1,
            "overlap": False,
            "steps": config.steps or _OWN_LOOP_STEPS,
            "max_new_tokens": config.max_new_tokens or _LONGEST_DEFAULT_REPLY,
        }
    )


def _resolved(
    config: TrainingConfig, policy: Policy, grader: Grader, tasks: Sequence[Task], examples: int
) -> TrainingConfig:
    references = [task.reference for task in tasks if task.reference is not None]
    longest = max((_size(policy, reply) for reply in references), default=1)
    # These terms reward tasks of any kind, whose replies a few references say nothing about.
    rewards = [term for term in grader.rubric.terms if term.role == "reward"]
    if any(isinstance(term, ANY_TASK) for term in rewards):
        outputs = [_size(policy, t.output) for t in tasks if t.reference is None]
        longest = max(longest, int(np.percentile(outputs or [0], 95)))
    turns = [it for task in tasks for it in task.recorded or () if it["role"] == "assistant"]
    sizes = [
        _size(policy, text_of(it))
        + sum(_CALL_MARKUP + len(policy.chat.encode(call.key)) for call in calls_in([it]))
        for it in turns[-_TURNS_MEASURED:]
    ]
    longest = max(longest, int(np.percentile(sizes or [0], 95)))
    max_new_tokens = config.max_new_tokens or min(2 * longest, _LONGEST_DEFAULT_REPLY)
    # Short replies mostly coincide, so a large group costs little and finds rare successes.
    judged = any(isinstance(it, JudgeTerm | RankTerm | WebhookTerm) for it in grader.rubric.terms)
    cheap_groups = (
        max_new_tokens <= _SHORT_REPLY and not (judged or turns) and config.rollouts == "trainer"
    )
    small = policy.model.num_parameters() < _SMALL_MODEL
    defaults = {
        "steps": min(max(math.ceil(2 * len(tasks) / config.tasks_per_step), 20), 40),
        "max_new_tokens": max_new_tokens,
        "group_size": 256 if cheap_groups else 8,
        "warm_start_epochs": default_epochs(examples, config.warm_start_batch) if examples else 0,
        "warm_start_rate": 1e-3 if small else 1e-4,
        "rate": 6e-4 if small else 2e-5,
    }
    return config.model_copy(
        update={k: v for k, v in defaults.items() if getattr(config, k) is None}
    )
