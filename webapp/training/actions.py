"""The changes of a run's state, from its start to the publishing of its adapters."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from django.db import transaction
from django.db.models import F, Max
from django.utils import timezone

from learning.errors import UserError
from learning.limits import CPU_BUDGET, SMALLEST_BUDGET
from learning.training.config import TrainingConfig
from learning.training.records import GroupRecord, StepMetrics
from learning.types.json_values import storable, storable_text
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, JobLost, State
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import store
from webapp.deployments.actions import (
    base_candidate,
    register_adapter,
    replicas_at,
    storing_adapter,
    training_parent,
)
from webapp.deployments.models import Candidate
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.models import current_rubric
from webapp.traces.models import Split
from webapp.training.models import Forecast, Pause, Run, Stage, StepGroups, TrainingJob
from webapp.training.records import AdapterLineage, RunSummary, StoredAlarm
from webapp.training.requests import RunRequest

RETRY_AFTER = timedelta(minutes=5)
_RETRY_STORE_AFTER = timedelta(seconds=20)
RUNS_WITH_GROUPS = 10
"""Only so many of a project's latest runs keep their steps' rollouts."""


def with_own_seed(project: Project, config: TrainingConfig) -> TrainingConfig:
    """Add the number of earlier runs to the seed, so that each run draws other tasks."""
    seed = (config.seed + project.runs.count()) % 2**32
    return config.model_copy(update={"seed": seed})


@transaction.atomic
def start_run(
    *, project: Project, run_request: RunRequest, actor: str, parent: Candidate | None = None
) -> Run:
    """Queue a run, which starts from the request's base model, from `parent` or the champion."""
    project.lock()
    _check_can_start(project, run_request)

    run = Run(project=project, started_by=actor, for_gate=run_request.gate)
    _fill_in(run, run_request)
    if run_request.base_model:
        run.parent = base_candidate(
            like=run.parent, model=run_request.base_model, url=run_request.upstream
        )
    elif parent:
        run.parent = parent

    for forecast in project.forecasts.all():
        forecast.cancel()

    latest = project.runs.first()
    run.number = latest.number + 1 if latest else 1
    run.last_label = project.labels.aggregate(last=Max("pk"))["last"] or 0
    run.save()

    last_outdated = run.number - RUNS_WITH_GROUPS
    StepGroups.objects.filter(run__project=project, run__number__lte=last_outdated).delete()
    audit(project, actor, "run.start", run=run.number)
    run.send()
    return run


@transaction.atomic
def start_forecast(*, project: Project, run_request: RunRequest, actor: str) -> Forecast:
    """Queue a forecast in place of the one before, which would hold a second copy of the model."""
    if run_request.own_loop:
        raise UserError("Your own loop sets a run's pace, so it has no forecast.")
    project.lock()
    _check_can_start(project, run_request)

    forecast = Forecast(
        project=project,
        started_by=actor,
        base_model=run_request.base_model,
        upstream=run_request.upstream,
    )
    _fill_in(forecast, run_request)
    # This raises for an address that the run would refuse.
    replicas_at(project, run_request.upstream)

    project.forecasts.all().delete()
    forecast.save()
    forecast.send()
    return forecast


def _check_can_start(project: Project, run_request: RunRequest) -> None:
    if active := project.runs.filter(state__in=ACTIVE).first():
        if active.status == "paused":
            raise Conflict(f"Run {active.number} is paused: see to it, or cancel it.")
        raise Conflict(f"Run {active.number} is under way: wait for it, or cancel it.")

    if not run_request.own_loop and not project.traces.filter(split=Split.TRAIN).exists():
        raise UserError("There are no training traces yet: send some, flag them, then retrain.")


def _fill_in(job: TrainingJob, run_request: RunRequest) -> None:
    """Set the fields that runs and forecasts share, from the request and the project as it is."""
    project = job.project
    job.parent = training_parent(project, run_request.parent)
    job.rubric_version = current_rubric(project)
    job.sources = project.preferences.training_sources
    job.config = run_request.config.model_dump()
    job.own_loop = run_request.own_loop
    if run_request.teacher:
        job.teacher = run_request.teacher.model_dump()
    if run_request.filter:
        job.filter = storable(run_request.filter.given(), set())


@transaction.atomic
def cancel_run(*, run: Run, actor: str) -> None:
    """Cancel a run. Its trainer exits at its next heartbeat."""
    if not run.cancel():
        raise Conflict(f"Run {run.number} has already ended.")
    audit(run.project, actor, "run.cancel", run=run.number)


def pause_run(*, run: Run, cause: str, reason: str, until: datetime | None = None) -> None:
    """Pause a run until the given time, or for a few minutes. It then resumes by itself."""
    run.update_if_held(
        state=State.QUEUED,
        paused=cause,
        pauses=F("pauses") + 1,
        error=storable_text(reason),
        resume_at=until or timezone.now() + RETRY_AFTER,
    )


def pause_for_store(*, run: Run, cause: StoreUnavailable) -> None:
    """Pause a run for a short time. A worker then looks at the store before it starts a trainer."""
    until = timezone.now() + _RETRY_STORE_AFTER
    pause_run(run=run, cause=Pause.SERVICE, reason=str(cause), until=until)


def pause_for_hack(*, run: Run, alarm: StoredAlarm) -> None:
    """Pause a run until a person has looked at the hack watch's alarm."""
    run.update_if_held(
        state=State.QUEUED,
        paused=Pause.HACK,
        pauses=F("pauses") + 1,
        error=storable_text(alarm.text),
        resume_at=None,
        alarm=storable(alarm.as_json(), set()),
    )


@transaction.atomic
def resume_run(*, run: Run, actor: str | None = None) -> None:
    """Queue a paused run again.

    A person who does so also overrules the training window, or the symptom that the watch saw.
    """
    run.project.lock()
    run.refresh_from_db()
    if run.status != "paused":
        raise Conflict(f"Run {run.number} is not paused.")

    if run.suspected:
        if run.project.hacks.filter(run=run.number).exists():
            raise Conflict("This hack has been confirmed: mend the rubric, and restart the run.")
        run.waived.append(run.parsed_alarm.symptom)
    if actor:
        if run.paused == Pause.WINDOW:
            run.ignores_window = True
        audit(run.project, actor, "run.resume", run=run.number, after=run.paused)

    run.paused = ""
    run.error = ""
    run.resume_at = None
    run.alarm = {}
    run.save(update_fields=["paused", "error", "resume_at", "alarm", "waived", "ignores_window"])
    run.send()


def halve_token_budget(*, run: Run) -> None:
    """Make a run's next attempt take less memory."""
    run.refresh_from_db(fields=["summary"])
    budget = run.config["token_budget"] or run.parsed_summary.token_budget or CPU_BUDGET
    leaner_settings = {"token_budget": max(budget // 2, SMALLEST_BUDGET), "reuse_gigabytes": 0}
    run.update_if_held(config=run.config | leaner_settings)


@transaction.atomic
def record_step(
    *,
    run: Run,
    stage: str,
    step: int,
    steps: int,
    metrics: StepMetrics,
    groups: Sequence[GroupRecord],
) -> None:
    """Store a step, unless the run was cancelled or taken over. A repeated step replaces itself."""
    if not run.update_if_held(stage=stage, step=step, steps=steps):
        return
    # The search's trial steps are thrown away, so they count only as progress.
    if stage == Stage.RATE_SEARCH:
        return

    stored_metrics = storable(metrics.as_json(), set())
    run.history.update_or_create(stage=stage, step=step, defaults={"figures": stored_metrics})
    if groups:
        stored_groups = storable([group.as_json() for group in groups], set())
        run.groups.update_or_create(step=step, defaults={"groups": stored_groups})


class StoredRunAdapter(NamedTuple):
    """An adapter of a run, whose files are stored and whose rows are still to be made."""

    candidate_name: str
    adapter_name: str


@contextmanager
def storing_run_adapter(*, run: Run, files: Path, suffix: str = "") -> Iterator[StoredRunAdapter]:
    """Store the adapter in `files` under the run's name, and delete it if the block raises."""
    name = f"run-{run.number}{suffix}"
    with storing_adapter(project=run.project, name=name, files=files) as adapter_name:
        yield StoredRunAdapter(name, adapter_name)


def register_run_adapter(
    *, run: Run, stored: StoredRunAdapter, lineage: AdapterLineage
) -> Candidate:
    """Make a candidate of one of the run's stored adapters."""
    return register_adapter(
        name=stored.candidate_name,
        adapter_name=stored.adapter_name,
        parent=run.parent,
        rubric_version=run.rubric_version.number,
        base_revision=lineage.base_revision,
        task_ids=lineage.task_ids,
        user_keys=lineage.user_keys,
        sft_example_ids=lineage.sft_example_ids,
        config=lineage.config,
        seed=lineage.config["seed"],
    )


def finish_run(
    *,
    run: Run,
    adapter: Path,
    warm_start: Path | None,
    lineage: AdapterLineage,
    summary: RunSummary,
    no_spread_streaks: dict[str, int],
) -> None:
    """Publish the run's adapters, unless it was cancelled or taken over meanwhile."""
    # The files come first, so that no lock is held while they are uploaded.
    with suppress(JobLost), ExitStack() as stack:
        stored_warm_start = None
        if warm_start:
            storing = storing_run_adapter(run=run, files=warm_start, suffix="-warm-start")
            stored_warm_start = stack.enter_context(storing)
        stored_best = stack.enter_context(storing_run_adapter(run=run, files=adapter))

        stack.enter_context(transaction.atomic())
        has_ended = run.end(
            State.DONE, config=lineage.config, summary=summary.as_json(), flat=no_spread_streaks
        )
        if not has_ended:
            raise JobLost
        _register_results(run, stored_best, stored_warm_start, lineage)

    # The sweep deletes what cannot be deleted now.
    if Run.objects.filter(pk=run.pk, state=State.DONE).exists():
        with suppress(StoreUnavailable):
            store().delete_folder(run.stored_as)


def _register_results(
    run: Run, best: StoredRunAdapter, warm_start: StoredRunAdapter | None, lineage: AdapterLineage
) -> None:
    if warm_start:
        run.warm_start = register_run_adapter(run=run, stored=warm_start, lineage=lineage)
    run.candidate = register_run_adapter(run=run, stored=best, lineage=lineage)
    run.save(update_fields=["candidate", "warm_start"])
    # A base model has now been shown to exist and to train, so later runs may start from it.
    run.project.candidates.filter(pk=run.parent_id).update(only_compared=False)

    # The next run reads only the latest streaks, and they can be large.
    run.project.runs.exclude(pk=run.pk).update(flat={})
