"""What a run will train on, and with which settings. Working it out needs no model weights."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from learning.datasets.coverage import Reason, TaskUsage
from learning.models.policy import BaseModelInfo
from learning.rewards.grader import can_reward
from learning.rewards.terms import (
    JudgeTerm,
    LearnedTerm,
    RankTerm,
    ReferenceTerm,
    Rubric,
    WebhookTerm,
    can_fit_learned_term,
)
from learning.training.config import TrainingConfig
from learning.training.defaults import (
    USUAL_REPLY_LIMIT,
    default_thinking,
    reply_limit,
    with_defaults,
)
from learning.training.tokenising import Fit, Tokeniser
from learning.types import SftExample, Task

_Item = TypeVar("_Item", Task, SftExample)
_OWN_LOOP_STEPS = 40
_WARM_START_VALIDATION = 128
_ENOUGH_REFERENCES = 50
_VALIDATED_TURNS = 8
"""Of one conversation, so that a few long ones are not the whole of validation."""


@dataclass(frozen=True)
class TrainingData:
    tasks: Sequence[Task] = ()
    examples: Sequence[SftExample] = ()
    """For the warm start. Of two with one id, the later one holds."""
    validation_tasks: Sequence[Task] = ()
    validation_examples: Sequence[SftExample] = ()


@dataclass(frozen=True)
class TrainingPlan:
    config: TrainingConfig
    """Only `warm_start_epochs` and the settings for memory may still be unset."""
    tokeniser: Tokeniser
    tasks: list[Task]
    examples: list[SftExample]
    validation_tasks: list[Task]
    validation_examples: list[SftExample]
    longest_prompt: int
    """In tokens, of those that fit."""
    use: TaskUsage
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
        """With `own_loop`, GRPO learns from the caller's episodes, and not from the tasks.

        `has_vllm` says that a vLLM serves this base model, and has a slot for one more adapter.
        """
        examples = [*{example.id: example for example in data.examples}.values()]
        prompts = [task.prompt for task in data.tasks] + [example.prompt for example in examples]
        thinking = config.thinking
        if thinking is None or not base.chat.can_think:
            thinking = default_thinking(base.chat, prompts, examples, parent_thinking)
        tokeniser = Tokeniser(base.chat, thinking)

        reply_tokens = reply_limit(tokeniser, rubric, data.tasks, examples)
        room = base.context_length - min(reply_tokens, base.context_length // 4)
        prompt_limit = min(config.max_prompt_tokens or room, base.context_length - 1)
        fit = Fit(tokeniser, prompt_limit, base.context_length)
        fit.measure(prompts)
        reasons: dict[str, Reason] = {}
        examples = _fitting(examples, fit, reasons)
        tasks = [] if own_loop else _fitting(data.tasks, fit, reasons)
        fitted = bool(tasks or examples)
        if config.warm_start_epochs == 0:
            examples = []

        config = with_defaults(
            _for_own_loop(config) if own_loop else config,
            parameters=base.parameters,
            rubric=rubric,
            tasks=data.tasks,
            reply_tokens=reply_tokens,
            examples=examples,
            has_vllm=has_vllm,
        )
        real_tasks = [task for task in data.tasks if not task.synthetic]
        has_learned_term = _has(rubric, LearnedTerm) and can_fit_learned_term(real_tasks)

        def scorable(task: Task) -> bool:
            return can_reward(rubric, task, has_learned_term=has_learned_term)

        tasks = [task for task in tasks if config.steps and scorable(task)]
        unsampled = Reason.NO_REWARD if config.steps and not own_loop else Reason.NO_GRPO
        use = _use(rubric, data, tasks, examples, reasons, unsampled, has_learned_term)

        validation_fit = Fit(tokeniser, prompt_limit, base.context_length)
        checked = [] if own_loop else _best_known([*filter(scorable, data.validation_tasks)])
        checked, checked_examples = _validation(
            checked, data.validation_examples if examples else [], validation_fit, config
        )

        obstacle = ""
        if not (tasks or examples or own_loop):
            obstacle = _NOTHING_TO_LEARN if fitted else _why_nothing_fits(fit, reasons, config)
        longest = max(fit.longest, validation_fit.longest, 1)
        resolved = {"thinking": thinking, "max_prompt_tokens": config.max_prompt_tokens or longest}
        if not examples:
            resolved["warm_start_epochs"] = config.warm_start_epochs or 0
        return cls(
            config=config.model_copy(update=resolved),
            tokeniser=tokeniser,
            tasks=tasks,
            examples=examples,
            validation_tasks=checked,
            validation_examples=checked_examples,
            longest_prompt=longest,
            use=use,
            refusal=fit.refusal,
            obstacle=obstacle,
        )

    @property
    def task_ids(self) -> list[str]:
        return sorted(self.use.used)

    @property
    def unfit(self) -> Counter[Reason]:
        """The tasks and examples that are too long, and those that the template refuses."""
        reasons = self.use.reasons.values()
        return Counter(reason for reason in reasons if reason in (Reason.TOO_LONG, Reason.REFUSED))


_NOTHING_TO_LEARN = (
    "There is nothing to learn from: correct some replies or flag them good, or add a check or "
    "judge term with the role reward."
)


def _has(rubric: Rubric, *kinds: type) -> bool:
    return any(isinstance(term, kinds) and term.role != "audit" for term in rubric.terms)


def _fitting(items: Sequence[_Item], fit: Fit, reasons: dict[str, Reason]) -> list[_Item]:
    """Return the items that fit, and note in `reasons` why the others do not."""
    fitting = []
    for item in items:
        reply = item.reference.reply if isinstance(item, Task) else item.reply
        if reason := fit.obstacle(item.prompt, reply):
            reasons[item.id] = reason
        else:
            fitting.append(item)
    return fitting


def _best_known(tasks: Sequence[Task]) -> list[Task]:
    """Put the tasks with a reference first. With enough, an agent's costly others are left out."""
    known = [task for task in tasks if task.reference.knows_the_answer]
    others = [task for task in tasks if not task.reference.knows_the_answer]
    if len(known) >= _ENOUGH_REFERENCES:
        others = [task for task in others if not task.prompt.tools]
    return known + others


def _validation(
    tasks: Sequence[Task], examples: Sequence[SftExample], fit: Fit, config: TrainingConfig
) -> tuple[list[Task], list[SftExample]]:
    wanted = config.validation_tasks
    # Some more are measured, in case a few do not fit.
    tasks = _some_of_each_conversation(tasks)[: 4 * wanted]
    examples = _some_of_each_conversation(examples)[: 4 * wanted]
    fit.measure([*(task.prompt for task in tasks), *(example.prompt for example in examples)])
    wanted_examples = min(wanted, _WARM_START_VALIDATION)
    return _fitting(tasks, fit, {})[:wanted], _fitting(examples, fit, {})[:wanted_examples]


def _some_of_each_conversation(items: Sequence[_Item]) -> list[_Item]:
    conversations = defaultdict[str, list[_Item]](list)
    for item in items:
        conversations[item.trace_id or item.id].append(item)
    chosen: set[str] = {
        own[len(own) * step // _VALIDATED_TURNS].id
        for own in conversations.values()
        for step in range(_VALIDATED_TURNS)
    }
    by_id = {item.id: item for item in items if item.id in chosen}
    return list(by_id.values())


def _use(
    rubric: Rubric,
    data: TrainingData,
    tasks: Sequence[Task],
    examples: Sequence[SftExample],
    unfit: dict[str, Reason],
    unsampled: Reason,
    has_learned_term: bool,
) -> TaskUsage:
    taught = {example.id for example in examples}
    used = taught | {task.id for task in tasks}
    judged = _has(rubric, JudgeTerm, RankTerm)
    compared = _has(rubric, ReferenceTerm, WebhookTerm)

    def is_read(task: Task) -> bool:
        reference = task.reference
        drawn_more = not task.episode and bool(reference.bad_replies or reference.failed)
        return judged or drawn_more or (compared and reference.knows_the_answer)

    labels_matter = taught | {task.id for task in tasks if is_read(task)}
    learned = [term for term in rubric.terms if isinstance(term, LearnedTerm)]
    if has_learned_term and any(term.scores(task) for term in learned for task in tasks):
        labels_matter.update(task.id for task in data.tasks if task.id not in unfit)
    reasons = {task.id: unsampled for task in data.tasks if task.id not in used} | unfit
    return TaskUsage(used, labels_matter, reasons)


def _why_nothing_fits(fit: Fit, reasons: Collection[str], config: TrainingConfig) -> str:
    if not fit.too_long:
        return fit.refusal or _NOTHING_TO_LEARN
    shortest = min(fit.too_long)
    if config.max_prompt_tokens and shortest < fit.context_length:
        return (
            f"None of the {len(reasons):,} prompts fits max_prompt_tokens "
            f"({config.max_prompt_tokens:,}); the shortest has {shortest:,}. Leave it unset, and "
            "it follows the data."
        )
    return (
        f"None of the {len(reasons):,} prompts leaves room for a reply in the model's context of "
        f"{fit.context_length:,} tokens; the shortest has {shortest:,}. Choose a base model with "
        "a longer context, or raise vLLM's --max-model-len."
    )


def _for_own_loop(config: TrainingConfig) -> TrainingConfig:
    """Every version is saved, since the caller holds samples of it."""
    return config.model_copy(
        update={
            "validate_every": 1,
            "overlap": False,
            "steps": config.steps or _OWN_LOOP_STEPS,
            "max_new_tokens": config.max_new_tokens or USUAL_REPLY_LIMIT,
        }
    )
