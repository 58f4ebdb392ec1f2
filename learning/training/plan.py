"""What a run will train on, and with which settings. Working it out needs no model weights."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from learning.datasets.coverage import Reason, TaskUsage
from learning.models.policy import BaseModelInfo
from learning.rewards.grader import can_reward
from learning.rewards.terms import LearnedTerm, Rubric, can_fit_learned_term
from learning.training.config import TrainingConfig
from learning.training.defaults import (
    FEW_EXAMPLES,
    SHORT_REPLY_TOKENS,
    default_thinking,
    with_defaults,
)
from learning.training.prompt_filter import PromptFilter
from learning.training.reply_limit import USUAL_REPLY_LIMIT, reply_limit
from learning.training.task_usage import rubric_is_ranked, task_usage, trains_on_term
from learning.training.tokenising import Tokeniser
from learning.training.validation_set import choose_validation_set
from learning.types import SftExample, Task

_OWN_LOOP_STEPS = 40
_NOTHING_TO_LEARN = (
    "There is nothing to learn from: correct some replies or flag them good, or add a check or "
    "judge term with the role reward."
)


@dataclass(frozen=True)
class TrainingData:
    """All that a run could learn from. Its plan leaves out what the model or rubric cannot use."""

    tasks: Sequence[Task] = ()
    examples: Sequence[SftExample] = ()
    """For the warm start. Of two with one id, the later one holds."""
    validation_tasks: Sequence[Task] = ()
    validation_examples: Sequence[SftExample] = ()


@dataclass(frozen=True)
class TrainingPlan:
    """A run's resolved settings, with the tasks and examples that it will use."""

    config: TrainingConfig
    """Only `warm_start_epochs` and the settings for memory may still be unset."""
    tokeniser: Tokeniser
    tasks: list[Task]
    examples: list[SftExample]
    validation_tasks: list[Task]
    validation_examples: list[SftExample]
    searches_rate: bool
    """Whether the warm start may try other rates than the config's, which is then a default."""
    longest_prompt: int
    """The tokens of the longest prompt that fits."""
    usage: TaskUsage
    refusal: str
    """One cause for which the chat template refused something."""
    obstacle: str
    """Why nothing can be trained, if that is so."""

    @classmethod
    def of(
        cls,
        base: BaseModelInfo,
        rubric: Rubric,
        config: TrainingConfig,
        data: TrainingData,
        *,
        parent_thinking: bool | None = None,
        own_loop: bool = False,
        has_vllm: bool = False,
    ) -> Self:
        """Plan a run.

        With `own_loop`, GRPO learns from episodes that the user's code plays, and not from the
        tasks. `has_vllm` says that a vLLM serves this base model, and has a slot for one more
        adapter.
        """
        examples = _deduplicated(data.examples)
        prompts = [task.prompt for task in data.tasks] + [example.prompt for example in examples]

        thinking = config.thinking
        if thinking is None or not base.chat.can_think:
            thinking = default_thinking(base.chat, prompts, examples, parent_thinking)
        tokeniser = Tokeniser(base.chat, thinking)

        # Leave out what is too long for the model, or refused by its template.
        reply_tokens = reply_limit(tokeniser, rubric, data.tasks, examples)
        prompt_limit = _prompt_limit(config, base.context_length, reply_tokens)
        training_filter = PromptFilter(tokeniser, prompt_limit, base.context_length)
        training_filter.measure(prompts)
        examples = training_filter.keep_fitting(examples)
        tasks = [] if own_loop else training_filter.keep_fitting(data.tasks)
        anything_fits = bool(tasks or examples)

        # Fill in the settings that were left open.
        rate_is_open = config.warm_start_rate is None
        if config.warm_start_epochs == 0:
            examples = []
        if own_loop:
            config = _for_own_loop(config)
        config = with_defaults(
            config,
            parameters=base.parameters,
            rubric=rubric,
            tasks=data.tasks,
            reply_tokens=reply_tokens,
            examples=examples,
            has_vllm=has_vllm,
        )

        # Leave out the tasks that no reward term can score.
        has_learned_term = _has_usable_learned_term(rubric, data.tasks)

        def scorable(candidates: Sequence[Task]) -> list[Task]:
            return [
                task
                for task in candidates
                if can_reward(rubric, task, has_learned_term=has_learned_term)
            ]

        samples_tasks = bool(config.steps) and not own_loop
        tasks = scorable(tasks) if samples_tasks else []
        usage = task_usage(
            rubric,
            all_tasks=data.tasks,
            sampled_tasks=tasks,
            examples=examples,
            unfit=training_filter.left_out,
            reason_not_sampled=Reason.NO_REWARD if samples_tasks else Reason.NO_GRPO,
            has_learned_term=has_learned_term,
        )

        validation_filter = PromptFilter(tokeniser, prompt_limit, base.context_length)
        validation_tasks, validation_examples = choose_validation_set(
            tasks=[] if own_loop else scorable(data.validation_tasks),
            examples=data.validation_examples if examples else [],
            prompt_filter=validation_filter,
            size=config.validation_tasks,
            replies_are_short=reply_tokens <= SHORT_REPLY_TOKENS,
            is_ranked=rubric_is_ranked(rubric),
        )

        if tasks or examples or own_loop:
            obstacle = ""
        elif anything_fits:
            obstacle = _NOTHING_TO_LEARN
        else:
            obstacle = _why_nothing_fits(training_filter, config)

        longest_prompt = max(training_filter.longest, validation_filter.longest, 1)
        resolved = {
            "thinking": thinking,
            "max_prompt_tokens": config.max_prompt_tokens or longest_prompt,
        }
        if not examples and config.warm_start_epochs is None:
            resolved["warm_start_epochs"] = 0

        return cls(
            config=config.model_copy(update=resolved),
            tokeniser=tokeniser,
            tasks=tasks,
            examples=examples,
            validation_tasks=validation_tasks,
            validation_examples=validation_examples,
            searches_rate=rate_is_open and len(examples) <= FEW_EXAMPLES,
            longest_prompt=longest_prompt,
            usage=usage,
            refusal=training_filter.refusal,
            obstacle=obstacle,
        )

    @property
    def task_ids(self) -> list[str]:
        """Return the ids of the tasks and examples that are trained on."""
        return sorted(self.usage.used)

    @property
    def unfit(self) -> Counter[Reason]:
        """Count the tasks and examples that are too long, and those that the template refuses."""
        reasons = self.usage.reasons.values()
        return Counter(reason for reason in reasons if reason in (Reason.TOO_LONG, Reason.REFUSED))


def _deduplicated(examples: Sequence[SftExample]) -> list[SftExample]:
    by_id = {example.id: example for example in examples}
    return list(by_id.values())


def _prompt_limit(config: TrainingConfig, context_length: int, reply_tokens: int) -> int:
    """Return the most tokens in a prompt. By default, it leaves the reply up to a quarter."""
    reserved_for_reply = min(reply_tokens, context_length // 4)
    limit = config.max_prompt_tokens or context_length - reserved_for_reply
    return min(limit, context_length - 1)


def _has_usable_learned_term(rubric: Rubric, tasks: Sequence[Task]) -> bool:
    real_tasks = [task for task in tasks if not task.synthetic]
    return trains_on_term(rubric, LearnedTerm) and can_fit_learned_term(real_tasks)


def _for_own_loop(config: TrainingConfig) -> TrainingConfig:
    return config.model_copy(
        update={
            # This saves every version, since the user's loop holds samples of it.
            "validate_every": 1,
            "overlap": False,
            "patience": 0,
            "steps": config.steps or _OWN_LOOP_STEPS,
            "max_new_tokens": config.max_new_tokens or USUAL_REPLY_LIMIT,
        }
    )


def _why_nothing_fits(prompt_filter: PromptFilter, config: TrainingConfig) -> str:
    if not prompt_filter.too_long:
        return prompt_filter.refusal or _NOTHING_TO_LEARN

    count = len(prompt_filter.left_out)
    shortest = min(prompt_filter.too_long)
    context_length = prompt_filter.context_length
    if config.max_prompt_tokens and shortest < context_length:
        return (
            f"None of the {count:,} prompts fits max_prompt_tokens "
            f"({config.max_prompt_tokens:,}); the shortest has {shortest:,}. Leave it unset, and "
            "it follows the data."
        )
    return (
        f"None of the {count:,} prompts leaves room for a reply in the model's context of "
        f"{context_length:,} tokens; the shortest has {shortest:,}. Choose a base model with "
        "a longer context, or raise vLLM's --max-model-len."
    )
