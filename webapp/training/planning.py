"""Plans a run or a forecast, and stores what it will use. This loads no model weights."""

from dataclasses import replace
from typing import Any

from learning.datasets.coverage import EXPLANATIONS, Reason, TaskUsage, measure_coverage
from learning.errors import UserError
from learning.models.policy import load_base
from learning.rewards.terms import LearnedTerm, can_fit_learned_term
from learning.training.plan import TrainingPlan
from learning.types.json_values import storable_text
from webapp.traces.policies import changes_in
from webapp.training.coverage import store_coverage
from webapp.training.datasets import (
    RunDatasets,
)
from webapp.training.models import TrainingJob


def make_plan(
    job: TrainingJob,
    datasets: RunDatasets,
    *,
    has_vllm: bool = False,
    served_context: int | None = None,
) -> tuple[TrainingPlan, dict[str, Any]]:
    """Return the plan and its summary. The coverage is stored even where nothing can train."""
    train = datasets.train
    rubric = job.rubric_version.rubric
    summary = _describe(job, datasets)
    job.update_if_held(summary=summary)
    if not (train.tasks or train.teacher_replies or job.own_loop):
        coverage = measure_coverage(train.ledger, TaskUsage((), (), {}))
        store_coverage(job=job, coverage=coverage)
        causes = (EXPLANATIONS[row.reason] for row in coverage.left_out)
        raise UserError(" ".join(["No trace gives a training task.", *next(causes, ())]))

    base = load_base(job.origin[0])
    if served_context:
        # A prompt that the server could not take is then left out, and counted as too long.
        base = replace(base, context_length=min(base.context_length, served_context))
    plan = TrainingPlan.of(
        base,
        rubric,
        job.training_config,
        datasets.training_data(job),
        parent_thinking=job.parent.thinking if job.origin[1] else None,
        own_loop=job.own_loop,
        has_vllm=has_vllm,
    )
    store_coverage(job=job, coverage=measure_coverage(train.ledger, plan.use))
    has_learned_term = any(isinstance(term, LearnedTerm) for term in rubric.terms)
    real_tasks = [task for task in train.tasks if not task.synthetic]
    summary |= {
        "rollouts": plan.config.rollouts,
        "served_context": served_context,
        "constrained": sum(task.prompt.settings.is_constrained for task in plan.tasks),
        "unusable": plan.unfit.total(),
        "too_long": plan.unfit[Reason.TOO_LONG],
        "refused": plan.unfit[Reason.REFUSED],
        "refusal": storable_text(plan.refusal),
        "supervised": len(plan.examples),
        "learned_term_unfit": has_learned_term and not can_fit_learned_term(real_tasks),
    }
    job.update_if_held(summary=summary)
    if plan.obstacle:
        raise UserError(plan.obstacle)
    return plan, summary


def _describe(job: TrainingJob, datasets: RunDatasets) -> dict[str, Any]:
    train = datasets.train
    turns = train.counts.turns_left_out
    validation = datasets.validation.counts
    # What an earlier attempt has settled.
    settled = ("rollouts", "served_context", "preflight")
    kept = {name: job.summary[name] for name in settled if name in job.summary}
    return kept | {
        "began_again": job.summary.get("began_again", False),
        "tasks": len(train.tasks),
        "synthetic": sum(task.synthetic for task in train.tasks),
        "episodes": len(train.episodes),
        "next_actions": sum(bool(task.prompt.tools) and not task.episode for task in train.tasks),
        "corrections": train.counts.corrections,
        "flags": train.counts.flags,
        "sources": train.counts.sources,
        "guarded": turns.get(Reason.RESERVED, 0),
        "not_text": turns.get(Reason.NOT_TEXT, 0) + turns.get(Reason.TOOLS_OFF, 0),
        "demonstrations": len({reply.id for reply in train.teacher_replies}),
        "unscored_teacher": train.counts.unscored_teacher_replies,
        "validation_labels": validation.corrections + validation.flags,
        "outdated_labels": sum(change.labels for change in changes_in(job.project)),
    }
