"""Carries out one claimed run. Only the training subprocess imports this, since it loads torch."""

from typing import Any

from learning.errors import UserError
from learning.rewards.terms import LearnedTerm
from learning.rollout.policy import load_policy
from learning.training.config import TrainingConfig
from learning.training.run import Trainer
from webapp.rubrics.actions import keep_rollouts
from webapp.rubrics.grading import grader_for
from webapp.training.actions import finish_run, record_step
from webapp.training.material import Material, already_taught, lesson_id, material_for
from webapp.training.models import Run


def carry_out(run: Run) -> None:
    config, rubric, parent = TrainingConfig(**run.config), run.rubric_version.rubric, run.parent
    material = material_for(run)
    summary = _describe(material)
    run.update_if_held(summary=summary)

    policy = load_policy(parent.model)
    if parent.adapter and parent.adapter.base_revision != policy.revision:
        raise UserError(
            f"{parent.name} was trained on revision {parent.adapter.base_revision} of "
            f"{parent.model}, but this machine has {policy.revision}: download that revision."
        )
    grader = grader_for(run.project, rubric, rubric.terms, material.train.tasks)
    learned = any(isinstance(term, LearnedTerm) for term in rubric.terms)
    summary["learned_term_unfit"] = learned and grader.reward_model is None

    def report(stage: str, step: int, steps: int, figures: dict[str, Any]) -> None:
        if sample := figures.pop("sample", None):
            keep_rollouts(project=run.project, sample=sample)
        record_step(run=run, stage=stage, step=step, steps=steps, figures=figures)

    supervised = set(() if config.warm_start_epochs == 0 else material.supervised)
    outcome = Trainer(
        policy=policy,
        parent=parent.adapter.path if parent.adapter else None,
        tasks=material.train.tasks,
        validation=material.validation.tasks,
        grader=grader,
        config=config,
        report=report,
    ).run(run.folder, supervised)

    shown = supervised.intersection(outcome.task_ids)
    taught = {lesson_id(task) for task in material.train.tasks if task.id in shown}
    finish_run(
        run=run,
        adapter=outcome.adapter,
        warm_start=outcome.warm_start,
        config=outcome.config,
        summary=summary | outcome.summary,
        task_ids=outcome.task_ids,
        taught=sorted(taught | already_taught(parent)),
        base_revision=policy.revision,
    )


def _describe(material: Material) -> dict[str, Any]:
    train = material.train
    return {
        "tasks": len(train.tasks),
        "corrections": train.corrections,
        "flags": train.flags,
        "sources": train.sources,
        "guarded": train.guarded,
        "not_text": train.not_text,
        "validation_labels": material.validation.corrections + material.validation.flags,
    }
