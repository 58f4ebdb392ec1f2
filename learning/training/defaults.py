"""The settings that a run leaves open, worked out from its data and its model."""

import math
from collections.abc import Iterable, Sequence

from learning.models.chat import ChatRenderer
from learning.rewards.grounding import Expected, expected_of
from learning.rewards.presets import common_short_answers
from learning.rewards.terms import (
    GroundedTerm,
    JudgeTerm,
    RankTerm,
    ReferenceTerm,
    Rubric,
    WebhookTerm,
)
from learning.training.config import Advantage, OptimiserName, TrainingConfig
from learning.types import Prompt, SftExample, Task
from learning.types.json_values import parse_if_json

_SMALL_MODEL_PARAMETERS = 500_000_000
SHORT_REPLY_TOKENS = 32

_DRAWS_OF_EACH_TASK = 2
_MIN_STEPS = 20
_MAX_STEPS = 40
_USUAL_GROUP_SIZE = 8
_RANKED_GROUP_SIZE = 32
_LARGE_GROUP_SIZE = 256
_PATIENCE_WITH_A_SERVICE = 2
_GRPO_RATE = 2e-5
_SMALL_MODEL_GRPO_RATES: dict[OptimiserName, float] = {"adam": 6e-4, "muon": 1e-3}

FEW_EXAMPLES = 128
_MANY_EXAMPLES = 512
_TURNS_OF_A_LONG_CONVERSATION = 4
_TASKS_LOOKED_AT = 200
_USUAL_BATCH = 8
_WARM_START_RATE = 1e-4
_SMALL_MODEL_WARM_START_RATE = 1e-3
_BOOST_FOR_FEW_EXAMPLES = 2
_BOOST_FOR_DOUBLE_BATCH = 1.5


def default_thinking(
    chat: ChatRenderer,
    prompts: Iterable[Prompt],
    examples: Sequence[SftExample],
    parent_thinking: bool | None,
) -> bool | None:
    """Say whether the model should think, or return None if its template has no such switch.

    This follows most of production's requests, or else most of the examples, or else the parent.
    """
    if not chat.can_think:
        return None

    requested = [prompt.settings.thinking for prompt in prompts]
    if requested.count(None) < len(requested) / 2:
        return requested.count(True) > requested.count(False)
    if examples:
        with_reasoning = [example for example in examples if example.reply.reasoning]
        return len(with_reasoning) > len(examples) / 2
    return bool(parent_thinking)


def with_defaults(
    config: TrainingConfig,
    *,
    parameters: int,
    rubric: Rubric,
    tasks: Sequence[Task],
    reply_tokens: int,
    examples: Sequence[SftExample],
    has_vllm: bool,
) -> TrainingConfig:
    """Fill in the limit on replies, the sampler, the steps, the batches' sizes and the rates."""
    max_new_tokens = config.max_new_tokens or _max_new_tokens(tasks, reply_tokens)

    usual_limit = max_new_tokens
    if examples:
        # After a warm start on short replies, few samples come near a higher limit.
        usual_limit = min(reply_tokens, max_new_tokens)
    has_tools = any(task.prompt.tools for task in tasks)
    replies_are_short = usual_limit <= SHORT_REPLY_TOKENS and not has_tools

    group_size = _USUAL_GROUP_SIZE
    if replies_are_short and config.rollouts != "server" and not _scoring_is_costly(rubric, tasks):
        # Short replies mostly coincide, so a large group costs little and finds rare successes.
        group_size = _LARGE_GROUP_SIZE

    # Only the trainer holds its rollouts to a schema or a forced call.
    rollouts = "trainer"
    if has_vllm and not replies_are_short and not _are_mostly_constrained(tasks):
        rollouts = "server"

    is_small_model = parameters < _SMALL_MODEL_PARAMETERS
    optimiser: OptimiserName = config.optimiser or "adam"
    advantage: Advantage = "centred"
    if is_small_model and _are_mostly_json(examples) and not (replies_are_short or has_tools):
        # Here the usual update is so noisy that it undoes as much of the warm start as it adds.
        if not (config.optimiser or config.rate):
            optimiser = "muon"
        if config.scaling == "mean":
            advantage = "best"
            if any(isinstance(term, RankTerm) for term in rubric.terms):
                # One call ranks a whole group, and the best of a larger one is more often right.
                group_size = _RANKED_GROUP_SIZE

    defaults = {
        "steps": _steps(tasks, config),
        "max_new_tokens": max_new_tokens,
        "rollouts": rollouts,
        "group_size": group_size,
        "patience": _PATIENCE_WITH_A_SERVICE if _calls_a_service(rubric) else 0,
        "warm_start_batch": _warm_start_batch(examples),
        "warm_start_rate": _warm_start_rate(examples, config, is_small_model=is_small_model),
        "optimiser": optimiser,
        "advantage": advantage,
        "rate": _SMALL_MODEL_GRPO_RATES[optimiser] if is_small_model else _GRPO_RATE,
    }
    unset = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    return config.model_copy(update=unset)


def _max_new_tokens(tasks: Sequence[Task], reply_tokens: int) -> int:
    # A request's own max_tokens is what production would allow.
    limits = (task.prompt.settings.max_tokens or reply_tokens for task in tasks)
    return max(limits, default=reply_tokens)


def _steps(tasks: Sequence[Task], config: TrainingConfig) -> int:
    steps = math.ceil(_DRAWS_OF_EACH_TASK * len(tasks) / config.tasks_per_step)
    return min(max(steps, _MIN_STEPS), _MAX_STEPS)


def _are_mostly_json(examples: Sequence[SftExample]) -> bool:
    latest = examples[-_TASKS_LOOKED_AT:]
    values = [parse_if_json(example.reply.content) for example in latest]
    return sum(not isinstance(value, str) for value in values) > len(latest) / 2


def _are_mostly_constrained(tasks: Sequence[Task]) -> bool:
    constrained = sum(task.prompt.settings.is_constrained for task in tasks)
    return constrained > len(tasks) / 2


def _warm_start_batch(examples: Sequence[SftExample]) -> int:
    """Return the batch size, which is doubled for many long conversations.

    A usual batch holds about one of those, so no two would share their system prompt's tokens.
    """
    conversations = {example.trace_id or example.id for example in examples}
    are_long = len(examples) >= _TURNS_OF_A_LONG_CONVERSATION * len(conversations)
    if are_long and len(examples) >= _MANY_EXAMPLES:
        return 2 * _USUAL_BATCH
    return _USUAL_BATCH


def _warm_start_rate(
    examples: Sequence[SftExample], config: TrainingConfig, *, is_small_model: bool
) -> float:
    rate = _SMALL_MODEL_WARM_START_RATE if is_small_model else _WARM_START_RATE
    if len(examples) <= FEW_EXAMPLES:
        rate *= _BOOST_FOR_FEW_EXAMPLES
    if config.warm_start_batch is None and _warm_start_batch(examples) > _USUAL_BATCH:
        rate *= _BOOST_FOR_DOUBLE_BATCH
    return rate


def _calls_a_service(rubric: Rubric) -> bool:
    return any(isinstance(term, JudgeTerm | RankTerm | WebhookTerm) for term in rubric.terms)


def _scoring_is_costly(rubric: Rubric, tasks: Sequence[Task]) -> bool:
    """Say whether each distinct reply takes a call to a model or a service."""
    references = [task.reference.reply.text for task in tasks if task.reference.reply]
    has_phrases = any(" " in text for text in references)
    is_free_text = has_phrases and not common_short_answers(references)

    for term in rubric.terms:
        if isinstance(term, ReferenceTerm) and term.match == "meaning" and is_free_text:
            return True
        if isinstance(term, GroundedTerm) and _mostly_checks_prose(term, tasks):
            return True
    return _calls_a_service(rubric)


def _mostly_checks_prose(term: GroundedTerm, tasks: Sequence[Task]) -> bool:
    """Say whether the term runs the entailment model on most of the latest tasks."""
    latest = tasks[-_TASKS_LOOKED_AT:]
    prose = [task for task in latest if term.scores(task) and expected_of(task) == Expected.PROSE]
    return 2 * len(prose) > len(latest)
