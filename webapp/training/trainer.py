"""Carries out a claimed run or forecast. Only the subprocess imports this, since it loads torch."""

import errno
import re
import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

from django.utils import timezone

from learning.errors import Paused, UserError
from learning.training.backend_setup import load_policy_for
from learning.training.config import TrainingConfig
from learning.training.groups import Group
from learning.training.memory_estimate import check_memory
from learning.training.run import HackSuspected, Trainer
from learning.training.time_estimate import estimate_time
from webapp.core.jobs import State
from webapp.deployments.launching import store_tool_template
from webapp.environments.building import environment_for
from webapp.rubrics.actions import keep_rollouts
from webapp.rubrics.cheat_probe import known_holes
from webapp.rubrics.grading import build_grader
from webapp.rubrics.judges import judge_for
from webapp.training.actions import finish_run, pause_run, record_step
from webapp.training.datasets import (
    RunDatasets,
    earlier_sft_example_ids,
    frozen_datasets,
    gather_datasets,
    user_keys,
)
from webapp.training.models import Forecast, Pause, Run, TrainingJob
from webapp.training.own_loop_queue import DatabaseChannel
from webapp.training.planning import make_plan
from webapp.training.preflight import check_servers
from webapp.training.servers import find_servers
from webapp.training.window import outside_window

_REPLIES_TO_TRY = 8


def run_training(run: Run) -> None:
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
    datasets = frozen_datasets(run)
    alike = run.project.runs.filter(state=State.DONE, rubric_version=run.rubric_version)

    def pause_wanted() -> Paused | None:
        return Paused(Pause.WINDOW, closed[0]) if (closed := outside_window(run)) else None

    caller = DatabaseChannel(run) if run.own_loop else None
    trainer, summary, lineage = _prepare(
        run,
        datasets,
        report=partial(_report, run, caller),
        flat=alike.values_list("flat", flat=True).first(),
        pause_wanted=pause_wanted,
        caller=caller,
    )
    try:
        outcome = trainer.run(run.folder)
    except HackSuspected as hack:
        lineage |= _with_own_tasks(run, lineage) | {"config": trainer.config.model_dump()}
        suspects = run.project.masker.value(hack.suspects) if caller else hack.suspects
        found = {"suspects": suspects, "healthy_step": hack.healthy_step, "lineage": lineage}
        pause_run(run=run, cause=Pause.HACK, reason=str(hack), alarm=asdict(hack.alarm) | found)
        return
    lineage["config"] = trainer.config.model_dump()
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


def run_forecast(job: Forecast) -> None:
    rubric = job.rubric_version.rubric
    shutil.rmtree(job.policy_folder, ignore_errors=True)
    trainer, summary, lineage = _prepare(job, gather_datasets(job), report=lambda *_: None)
    with closing(trainer.backend):
        summary["estimate"] = asdict(estimate_time(trainer, rubric))
    summary["holes"] = known_holes(job.project, rubric)
    job.end(State.DONE, summary=summary, config=lineage["config"])


def _prepare(
    job: TrainingJob, datasets: RunDatasets, **options: Any
) -> tuple[Trainer, dict[str, Any], dict[str, Any]]:
    """Return the trainer, what it will use, and its adapters' lineage."""
    project = job.project
    rubric = job.rubric_version.rubric
    model, adapter = job.origin
    train = datasets.train
    servers = find_servers(job)
    plan, summary = make_plan(
        job, datasets, has_vllm=servers.has_vllm, served_context=servers.context_length
    )
    if any(server.on_vllm for server in servers.found):
        store_tool_template(model, plan.tokeniser.chat.tool_template)
    pool = servers.for_sampling() if plan.config.rollouts == "server" else None
    _check_room(job, model, plan.config)
    policy = load_policy_for(model, plan.config)
    if adapter and adapter.base_revision != policy.revision:
        raise UserError(
            f"{job.parent.name} was trained on revision {adapter.base_revision} of {model}, but "
            f"this machine has {policy.revision}: download that revision."
        )
    environment = None
    if any(task.episode for task in (*plan.tasks, *plan.validation_tasks)):
        environment = environment_for(project, judge_for, train.episodes)
    trainer = Trainer(
        policy=policy,
        parent=adapter.path if adapter else None,
        plan=plan,
        server=pool,
        environment=environment,
        grader=build_grader(project, rubric, fitted_on=train.tasks),
        **options,
    )
    summary |= trainer.facts | {"sampler": servers.describe(pool)}
    # A run that has been paused is not stopped by what the server has become since.
    if "preflight" not in summary and not (isinstance(job, Run) and job.step):
        try:
            summary["preflight"] = check_servers(trainer, servers.all_but_built_in())
        except BaseException:
            trainer.backend.close()
            raise
    job.update_if_held(summary=summary)
    # Any episode may have lent a recorded result to another.
    lenders = train.episodes if environment and plan.tasks else []
    task_ids = sorted({*plan.task_ids, *(task.id for task in lenders)})
    taught = {example.content_id for example in plan.examples} - {""}
    lineage = {
        "base_revision": policy.revision,
        "task_ids": task_ids,
        "user_keys": user_keys(project, train, task_ids),
        "sft_example_ids": sorted(taught | earlier_sft_example_ids(job)),
        "config": trainer.config.model_dump(),
    }
    return trainer, summary, lineage


def _check_room(job: TrainingJob, model: str, config: TrainingConfig) -> None:
    try:
        check_memory(model, config)
    except UserError as error:
        # It has fitted before, or another project's trainer has the room.
        others = Run.objects.filter(state=State.RUNNING).exclude(project=job.project)
        if isinstance(job, Run) and (job.step or others.exists()):
            raise Paused(Pause.SERVICE, str(error)) from error
        raise


def _report(
    run: Run,
    caller: DatabaseChannel | None,
    stage: str,
    step: int,
    steps: int,
    figures: dict[str, Any],
    groups: Sequence[Group],
) -> None:
    if texts := [group for group in groups if group.rollouts and not group.rollouts[0].played]:
        varied = max(texts, key=lambda group: len(group.rollouts))
        common = sorted(varied.rollouts, key=lambda it: -it.rollout.count)[:_REPLIES_TO_TRY]
        task = varied.item.task
        replies = [*dict.fromkeys(it.text for it in common)]
        sample: dict[str, Any] = {
            "messages": task.prompt.messages,
            "reference": task.reference.text,
        }
        sample["replies"] = replies
        keep_rollouts(project=run.project, sample=sample | {"trace_id": task.trace_id})
    records = [group.record() for group in groups]
    if caller:
        records = run.project.masker.value(records)
        figures = figures | {"guarded": caller.left_out}
    record_step(run=run, stage=stage, step=step, steps=steps, figures=figures, groups=records)
