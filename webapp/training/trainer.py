"""Carries out a claimed run or forecast. Only the subprocess imports this, since it loads torch."""

import errno
import re
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

from django.utils import timezone

from learning.errors import Paused, UserError
from learning.models.policy import Policy
from learning.rewards.judge_usage import Usage
from learning.training.backend_setup import load_policy_for
from learning.training.config import TrainingConfig
from learning.training.hack_detection.watch import HackSuspected
from learning.training.loop import ReportStep
from learning.training.memory_estimate import check_memory
from learning.training.run import Trainer
from learning.training.time_estimate import estimate_time
from webapp.core.jobs import JobLost, State
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.folders import local_folder
from webapp.deployments.delivery import remove_training_folder
from webapp.deployments.launching import store_tool_template
from webapp.environments.building import environment_for
from webapp.rubrics.cheat_probe import known_holes
from webapp.rubrics.grading import build_training_grader
from webapp.rubrics.judges import judge_for
from webapp.training.actions import finish_run, pause_for_hack, pause_for_store, pause_run
from webapp.training.datasets import RunDatasets, frozen_datasets, gather_datasets
from webapp.training.judge_spending import JudgeSpending
from webapp.training.lineage import needs_environment, planned_lineage, with_own_loop_tasks
from webapp.training.models import Forecast, Pause, Run, TrainingJob
from webapp.training.own_loop_queue import DatabaseChannel
from webapp.training.planning import make_plan
from webapp.training.preflight import check_servers
from webapp.training.records import AdapterLineage, PreflightSummary, RunSummary, StoredAlarm
from webapp.training.run_files import fetch_checkpoints, keep_checkpoint, keep_healthy_adapter
from webapp.training.servers import find_servers
from webapp.training.step_reporter import StepReporter, masked
from webapp.training.window import closed_window


def run_training(run: Run) -> None:
    """Train until the run finishes, pauses or is taken away. Any other failure is raised."""
    try:
        _train(run)
    except Paused as pause:
        until = None
        if pause.cause == Pause.WINDOW:
            # The worker that takes it up next pauses it until the window opens.
            until = timezone.now()
        pause_run(run=run, cause=pause.cause, reason=str(pause), until=until)
    except JobLost:
        return
    except StoreUnavailable as error:
        pause_for_store(run=run, cause=error)
    except Exception as error:
        if not _is_disk_full(error):
            raise
        reason = "The data folder's disk is full: free some space."
        pause_run(run=run, cause=Pause.DISK, reason=reason)


def run_forecast(forecast: Forecast) -> None:
    """Prepare a trainer as a run would, and time a small step of each stage."""
    rubric = forecast.rubric_version.rubric
    remove_training_folder(forecast.policy_folder.name)

    started = time.perf_counter()
    trainer, summary = _prepare_trainer(forecast, gather_datasets(forecast))
    preparing_seconds = time.perf_counter() - started
    with closing(trainer.backend):
        summary.estimate = estimate_time(trainer, rubric)
    summary.estimate.seconds += preparing_seconds
    summary.rewarded_cheats = known_holes(forecast.project, rubric)
    forecast.end(State.DONE, summary=summary.as_json(), config=trainer.config.model_dump())


def _train(run: Run) -> None:
    datasets = frozen_datasets(run)
    folder = fetch_checkpoints(run.stored_as)
    channel = DatabaseChannel(run) if run.own_loop else None
    report_step = StepReporter(run, channel)

    def report(*step: Any) -> None:
        report_step(*step)
        spending.store()

    trainer, summary = _prepare_trainer(
        run,
        datasets,
        report=report,
        no_spread_streaks=_earlier_no_spread_streaks(run),
        pause_wanted=partial(_pause_for_window, run),
        own_loop_channel=channel,
    )
    judge = trainer.collector.grader.judge
    spending = JudgeSpending(run, summary, judge.usage if judge else Usage())
    lineage = planned_lineage(
        run, trainer.plan, datasets.train, base_revision=trainer.policy.revision
    )

    def final_lineage() -> AdapterLineage:
        # Only training settles the warm start's epochs, and which prompts an own loop sends.
        lineage.config = trainer.config.model_dump()
        return with_own_loop_tasks(lineage, run)

    try:
        result = trainer.run(folder)
    except HackSuspected as hack:
        keep_healthy_adapter(run)
        pause_for_hack(run=run, alarm=_stored_alarm(run, hack, final_lineage()))
        return
    finally:
        spending.store()

    if run.own_loop and not result.summary.steps:
        raise UserError("The run ended before any group of episodes was sent to it.")
    finish_run(
        run=run,
        adapter=result.adapter,
        warm_start=result.warm_start,
        lineage=final_lineage(),
        summary=summary.updated_with(result.summary),
        no_spread_streaks=result.no_spread_streaks,
    )


def _prepare_trainer(
    job: TrainingJob,
    datasets: RunDatasets,
    *,
    report: ReportStep = lambda *_: None,
    no_spread_streaks: dict[str, int] | None = None,
    pause_wanted: Callable[[], Paused | None] = lambda: None,
    own_loop_channel: DatabaseChannel | None = None,
) -> tuple[Trainer, RunSummary]:
    """Plan the job, load its model and check its servers. Store and return its summary too."""
    project = job.project
    model, adapter = job.origin
    train = datasets.train

    servers = find_servers(job)
    plan, summary = make_plan(
        job, datasets, has_vllm=servers.has_vllm, served_context=servers.context_length
    )
    if any(server.on_vllm for server in servers.found):
        store_tool_template(model, plan.tokeniser.chat.tool_template)
    sampling_pool = None
    if plan.config.rollouts == "server":
        sampling_pool = servers.for_sampling()

    policy = _load_policy(job, plan.config)
    environment = None
    if needs_environment(plan):
        environment = environment_for(project, judge_for, train.episodes)
    parent_files = local_folder(adapter.stored_as) if adapter else nullcontext()
    with parent_files as parent:
        trainer = Trainer(
            policy=policy,
            parent=parent,
            plan=plan,
            grader=build_training_grader(project, job.rubric_version.rubric, train.tasks),
            report=report,
            server=sampling_pool,
            no_spread_streaks=no_spread_streaks,
            pause_wanted=pause_wanted,
            environment=environment,
            own_loop_channel=own_loop_channel,
            checkpoint_saved=partial(keep_checkpoint, job),
        )
    summary = summary.updated_with(trainer.backend_summary())
    summary.sampler = servers.describe(sampling_pool)

    # A run that has been paused is not stopped by what the server has become since.
    has_trained = isinstance(job, Run) and job.step > 0
    if summary.preflight is None and not has_trained:
        try:
            findings = check_servers(trainer, servers.all_but_built_in())
        except BaseException:
            trainer.backend.close()
            raise
        summary.preflight = PreflightSummary.model_validate(findings)

    job.update_if_held(summary=summary.as_json())
    return trainer, summary


def _load_policy(job: TrainingJob, config: TrainingConfig) -> Policy:
    """Load the base model, if it fits and is the revision that the parent was trained on."""
    model, adapter = job.origin
    try:
        check_memory(model, config)
    except UserError as error:
        if _memory_may_come_free(job):
            raise Paused(Pause.SERVICE, str(error)) from error
        raise

    policy = load_policy_for(model, config)
    if adapter and adapter.base_revision != policy.revision:
        raise UserError(
            f"{job.parent.name} was trained on revision {adapter.base_revision} of {model}, but "
            f"this machine has {policy.revision}: download that revision."
        )
    return policy


def _memory_may_come_free(job: TrainingJob) -> bool:
    """Say whether this is a run that has fitted before, or another project's run is training."""
    if not isinstance(job, Run):
        return False
    other_runs = Run.objects.filter(state=State.RUNNING).exclude(project=job.project)
    return job.step > 0 or other_runs.exists()


def _earlier_no_spread_streaks(run: Run) -> dict[str, int] | None:
    """Return the streaks of the last finished run with this rubric. Another's would mislead."""
    earlier_runs = run.project.runs.filter(state=State.DONE, rubric_version=run.rubric_version)
    streaks: dict[str, int] | None = earlier_runs.values_list("flat", flat=True).first()
    return streaks


def _pause_for_window(run: Run) -> Paused | None:
    if closed := closed_window(run):
        return Paused(Pause.WINDOW, closed.reason)
    return None


def _stored_alarm(run: Run, hack: HackSuspected, lineage: AdapterLineage) -> StoredAlarm:
    suspects = hack.suspects
    if run.own_loop:
        suspects = masked(run.project, suspects)
    return StoredAlarm(
        symptom=hack.alarm.symptom,
        text=hack.alarm.text,
        since=hack.alarm.since,
        term=hack.alarm.term,
        suspects=suspects,
        healthy_step=hack.healthy_step,
        lineage=lineage,
    )


def _is_disk_full(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    # safetensors and shutil wrap the system's error in their own.
    return re.search("No space left on device|disk is full", str(error)) is not None
