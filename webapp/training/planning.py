"""Plans a run or a forecast, and stores what it will use. This loads no model weights."""

from dataclasses import replace

from learning.datasets.coverage import EXPLANATIONS, Coverage, Reason, TaskUsage, measure_coverage
from learning.datasets.dataset import Dataset
from learning.errors import UserError
from learning.models.policy import load_base_info
from learning.rewards.terms import LearnedTerm, Rubric, can_fit_learned_term
from learning.training.plan import TrainingPlan
from learning.types.json_values import storable_text
from webapp.traces.prompt_changes import find_prompt_changes
from webapp.training.coverage import store_coverage
from webapp.training.datasets import RunDatasets
from webapp.training.models import TrainingJob
from webapp.training.records import RunSummary

_SETTLED_BY_AN_EARLIER_ATTEMPT = {
    "rollouts",
    "served_context",
    "preflight",
    "judge_calls",
    "judge_tokens",
    "judge_cached_tokens",
}


def make_plan(
    job: TrainingJob,
    datasets: RunDatasets,
    *,
    has_vllm: bool = False,
    served_context: int | None = None,
) -> tuple[TrainingPlan, RunSummary]:
    """Return the plan and its summary. The coverage is stored even where nothing can train."""
    train = datasets.train
    rubric = job.rubric_version.rubric
    summary = _summarise_datasets(job, datasets)
    job.update_if_held(summary=summary.as_json())

    if not (train.tasks or train.teacher_replies or job.own_loop):
        nothing_used = TaskUsage((), (), {})
        coverage = measure_coverage(train.ledger, nothing_used)
        store_coverage(job=job, coverage=coverage)
        raise UserError(_why_there_is_no_task(coverage))

    base = load_base_info(job.origin.model)
    if served_context:
        # A prompt that the server could not take is then left out, and counted as too long.
        base = replace(base, context_length=min(base.context_length, served_context))
    plan = TrainingPlan.of(
        base,
        rubric,
        job.training_config,
        datasets.training_data(job),
        parent_thinking=job.parent.thinking if job.origin.adapter else None,
        own_loop=job.own_loop,
        has_vllm=has_vllm,
    )
    store_coverage(job=job, coverage=measure_coverage(train.ledger, plan.usage))

    _add_plan(summary, plan)
    summary.served_context = served_context
    summary.learned_term_unfit = _cannot_fit_learned_term(rubric, train)
    job.update_if_held(summary=summary.as_json())

    if plan.obstacle:
        raise UserError(plan.obstacle)
    return plan, summary


def _why_there_is_no_task(coverage: Coverage) -> str:
    """Return a message with the commonest reason for leaving a trace out, and its remedy."""
    message = "No trace gives a training task."
    if not coverage.left_out:
        return message
    commonest = coverage.left_out[0]
    reason, remedy = EXPLANATIONS[commonest.reason]
    return f"{message} {reason} {remedy}"


def _summarise_datasets(job: TrainingJob, datasets: RunDatasets) -> RunSummary:
    """Begin the summary, with what is known before the model's tokenizer is loaded."""
    train = datasets.train
    counts = train.counts
    validation_counts = datasets.validation.counts
    left_out = counts.turns_left_out
    next_actions = [task for task in train.tasks if task.prompt.tools and not task.episode]
    earlier = job.parsed_summary

    summary = RunSummary(
        began_again=earlier.began_again,
        tasks=len(train.tasks),
        synthetic=sum(task.synthetic for task in train.tasks),
        episodes=len(train.episodes),
        next_actions=len(next_actions),
        corrections=counts.corrections,
        flags=counts.flags,
        sources=counts.sources,
        reserved_turns=left_out.get(Reason.RESERVED, 0),
        not_text=left_out.get(Reason.NOT_TEXT, 0) + left_out.get(Reason.TOOLS_OFF, 0),
        teacher_replies=len({example.id for example in train.teacher_replies}),
        unscored_teacher_replies=counts.unscored_teacher_replies,
        validation_labels=validation_counts.corrections + validation_counts.flags,
        outdated_labels=sum(change.labels for change in find_prompt_changes(job.project)),
    )
    for name in _SETTLED_BY_AN_EARLIER_ATTEMPT & earlier.model_fields_set:
        setattr(summary, name, getattr(earlier, name))
    return summary


def _add_plan(summary: RunSummary, plan: TrainingPlan) -> None:
    """Add to the summary what the plan uses and leaves out."""
    unfit = plan.unfit
    summary.rollouts = plan.config.rollouts
    summary.sft_examples = len(plan.examples)
    summary.constrained = sum(task.prompt.settings.is_constrained for task in plan.tasks)
    summary.unusable = unfit.total()
    summary.too_long = unfit[Reason.TOO_LONG]
    summary.refused = unfit[Reason.REFUSED]
    summary.refusal = storable_text(plan.refusal)


def _cannot_fit_learned_term(rubric: Rubric, train: Dataset) -> bool:
    has_learned_term = any(isinstance(term, LearnedTerm) for term in rubric.terms)
    real_tasks = [task for task in train.tasks if not task.synthetic]
    return has_learned_term and not can_fit_learned_term(real_tasks)
