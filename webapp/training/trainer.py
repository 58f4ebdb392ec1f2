"""Carries out a claimed run or forecast. Only the subprocess imports this, since it loads torch."""

import errno
import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from django.utils import timezone

from learning.errors import Paused, UserError
from learning.models.policy import load_policy
from learning.rewards.terms import LearnedTerm
from learning.rollout.remote import RemoteSampler
from learning.serving.client import InferenceError
from learning.training.groups import Group
from learning.training.rehearsal import rehearse
from learning.training.room import check_room
from learning.training.run import HackSuspected, Trainer
from webapp.deployments.serving import Served
from webapp.environments.building import environment_for
from webapp.projects.jobs import State
from webapp.rubrics.actions import keep_rollouts
from webapp.rubrics.grading import grader_for
from webapp.rubrics.judges import judge_for
from webapp.rubrics.probing import known_holes
from webapp.traces.policies import changes_in
from webapp.training.actions import finish_run, pause_run, record_step
from webapp.training.caller import StoredCaller
from webapp.training.material import (
    Material,
    already_taught,
    gather,
    lesson_id,
    material_for,
    user_keys,
)
from webapp.training.models import Forecast, Pause, Plan, Run
from webapp.training.window import outside_window

_REPLIES_TO_TRY = 8


def carry_out(run: Run) -> None:
    try:
        _train(run)
    except Paused as pause:
        # The worker that takes it up next holds it until the window opens.
        until = timezone.now() if pause.cause == Pause.WINDOW else None
        pause_run(run=run, cause=pause.cause, reason=str(pause), until=until)
    except Exception as error:  # safetensors and shutil wrap the system's error in their own.
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if not (full or re.search("No space left on device|disk is full", str(error))):
            raise
        pause_run(
            run=run, cause=Pause.DISK, reason="The data folder's disk is full: free some space."
        )


def _train(run: Run) -> None:
    material, remote = material_for(run), None
    if run.config.get("rollouts") == "server":
        try:
            target = Served.of(run.parent).reachable()[0]
            served_folder = target.path_of(f".training/{run.pk}")
            remote = RemoteSampler(
                target.url, run.policy_folder, target.api_key, served_folder, target.guarded
            )
        except InferenceError as error:
            raise Paused(Pause.SERVICE, str(error)) from error
    alike = run.project.runs.filter(state=State.DONE, rubric_version=run.rubric_version)

    def pause_wanted() -> Paused | None:
        return Paused(Pause.WINDOW, closed[0]) if (closed := outside_window(run)) else None

    caller = StoredCaller(run) if run.own_loop else None
    trainer, summary, lineage = _prepare(
        run,
        material,
        report=partial(_report, run, caller),
        remote=remote,
        flat=alike.values_list("flat", flat=True).first(),
        pause_wanted=pause_wanted,
        caller=caller,
    )
    try:
        outcome = trainer.run(run.folder)
    except HackSuspected as hack:
        lineage |= _with_own_tasks(run, lineage)
        suspects = run.project.masker.value(hack.suspects) if caller else hack.suspects
        found = {"suspects": suspects, "healthy_step": hack.healthy_step, "lineage": lineage}
        pause_run(run=run, cause=Pause.HACK, reason=str(hack), alarm=asdict(hack.alarm) | found)
        return
    if caller and not outcome.summary["steps"]:
        raise UserError("The run ended before any group of episodes was sent to it.")
    finish_run(
        run=run,
        adapter=outcome.adapter,
        warm_start=outcome.warm_start,
        lineage=lineage | _with_own_tasks(run, lineage),
        summary=summary | outcome.summary,
        flat=outcome.flat,
    )


def _with_own_tasks(run: Run, lineage: dict[str, Any]) -> dict[str, Any]:
    """So that the gate leaves out the prompts that the caller's loop trained on."""
    sent = {it for own in run.submissions.values_list("task_ids", flat=True) for it in own}
    return {"task_ids": sorted({*lineage["task_ids"], *sent})}


def look_ahead(job: Forecast) -> None:
    trainer, summary, lineage = _prepare(job, gather(job), report=lambda *_: None)
    rubric = job.rubric_version.rubric
    summary["estimate"] = asdict(rehearse(trainer, rubric))
    summary["holes"] = known_holes(job.project, rubric)
    job.end(State.DONE, summary=summary, config=lineage["config"])


def _prepare(
    plan: Plan, material: Material, **options: Any
) -> tuple[Trainer, dict[str, Any], dict[str, Any]]:
    """The trainer, what it will use, and its adapters' lineage."""
    config, rubric = plan.training_config, plan.rubric_version.rubric
    (model, adapter), train = plan.origin, material.train
    summary = _describe(plan, material)
    plan.update_if_held(summary=summary)
    try:
        check_room(model, config)
    except UserError as error:
        # It has fitted before, or another project's trainer has the room.
        others = Run.objects.filter(state=State.RUNNING).exclude(project=plan.project)
        if isinstance(plan, Run) and (plan.step or others.exists()):
            raise Paused(Pause.SERVICE, str(error)) from error
        raise
    policy = load_policy(model)
    if adapter and adapter.base_revision != policy.revision:
        raise UserError(
            f"{plan.parent.name} was trained on revision {adapter.base_revision} of {model}, but "
            f"this machine has {policy.revision}: download that revision."
        )
    grader = grader_for(plan.project, rubric, rubric.terms, train.tasks)
    environment = None
    every = (*train.tasks, *material.validation.tasks)
    if any(it.recorded is not None for it in every) and not plan.own_loop:
        environment = environment_for(plan.project, judge_for, material.episodes)
    trainer = Trainer(
        policy=policy,
        parent=adapter.path if adapter else None,
        tasks=train.tasks,
        validation=material.validation.tasks,
        supervised=set(material.supervised),
        demonstrations=material.shown,
        environment=environment,
        grader=grader,
        config=config,
        **options,
    )
    learned = any(isinstance(term, LearnedTerm) for term in rubric.terms)
    summary |= trainer.facts | {"learned_term_unfit": learned and grader.reward_model is None}
    plan.update_if_held(summary=summary)
    shown = trainer.data.taught.keys() & material.supervised
    taught = {lesson_id(task) for task in train.tasks if task.id in shown}
    taught |= {lesson_id(it) for it in train.demonstrations if it.id in trainer.data.taught}
    # Any episode may have lent a recorded result to another.
    lenders = material.episodes if environment and trainer.data.practised else []
    task_ids = sorted({*trainer.data.task_ids, *(task.id for task in lenders)})
    lineage = {
        "base_revision": policy.revision,
        "task_ids": task_ids,
        "user_keys": user_keys(plan.project, material, task_ids),
        "taught": sorted(taught | already_taught(plan)),
        "config": trainer.config.model_dump(),
    }
    return trainer, summary, lineage


def _report(
    run: Run,
    caller: StoredCaller | None,
    stage: str,
    step: int,
    steps: int,
    figures: dict[str, Any],
    groups: Sequence[Group],
) -> None:
    if texts := [it for it in groups if it.members and not it.members[0].played]:
        varied = max(texts, key=lambda group: len(group.members))
        common = sorted(varied.members, key=lambda it: -it.rollout.count)[:_REPLIES_TO_TRY]
        task, replies = varied.item.task, [*dict.fromkeys(it.text for it in common)]
        sample = {"messages": task.prompt.messages, "reference": task.reference, "replies": replies}
        keep_rollouts(project=run.project, sample=sample | {"trace_id": task.trace_id})
    records = [group.record() for group in groups]
    if caller:
        records, figures = run.project.masker.value(records), figures | {"guarded": caller.left_out}
    record_step(run=run, stage=stage, step=step, steps=steps, figures=figures, groups=records)


def _describe(plan: Plan, material: Material) -> dict[str, Any]:
    train = material.train
    return {
        "tasks": len(train.tasks),
        "synthetic": sum(task.synthetic for task in train.tasks),
        "episodes": len(material.episodes),
        "corrections": train.corrections,
        "flags": train.flags,
        "sources": train.sources,
        "guarded": train.guarded,
        "not_text": train.not_text,
        "demonstrations": len(material.demonstrations),
        "unscored_teacher": material.unscored,
        "validation_labels": material.validation.corrections + material.validation.flags,
        "outdated_labels": sum(change.labels for change in changes_in(plan.project)),
    }
