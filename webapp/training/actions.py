import shutil
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import F, Max
from django.utils import timezone

from learning.errors import UserError
from learning.limits import CPU_BUDGET, SMALLEST_BUDGET
from learning.training.config import TrainingConfig
from learning.types.json_values import storable, storable_text
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, State
from webapp.deployments.actions import base_candidate, publish_adapter, replicas_at, training_parent
from webapp.deployments.models import Candidate
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.models import current_rubric
from webapp.traces.models import Split
from webapp.training.models import Forecast, Pause, Run, StepGroups
from webapp.training.requests import RunRequest

RETRY_AFTER = timedelta(minutes=5)
RUNS_WITH_GROUPS = 10


def _plan(project: Project, asked: RunRequest, actor: str) -> dict[str, Any]:
    project.lock()
    if active := project.runs.filter(state__in=ACTIVE).first():
        if active.status == "paused":
            raise Conflict(f"Run {active.number} is paused: see to it, or cancel it.")
        raise Conflict(f"Run {active.number} is under way: wait for it, or cancel it.")
    if not (asked.own_loop or project.traces.filter(split=Split.TRAIN).exists()):
        raise UserError("There are no training traces yet: send some, flag them, then retrain.")
    config = asked.config.model_dump()
    return {
        "started_by": actor,
        "parent": training_parent(project),
        "rubric_version": current_rubric(project),
        "sources": project.preferences.training_sources,
        "config": config,
        "teacher": asked.teacher and asked.teacher.model_dump(),
        "filter": storable(asked.filter.given(), set()) if asked.filter else {},
        "own_loop": asked.own_loop,
    }


def with_own_seed(project: Project, config: TrainingConfig) -> TrainingConfig:
    """So that a second run draws other tasks than the first."""
    return config.model_copy(update={"seed": (config.seed + project.runs.count()) % 2**32})


@transaction.atomic
def start_run(
    *, project: Project, asked: RunRequest, actor: str, parent: Candidate | None = None
) -> Run:
    plan = _plan(project, asked, actor)
    if asked.base_model:
        parent = base_candidate(
            like=plan["parent"], model=asked.base_model, url=asked.upstream, to_train=True
        )
    for forecast in project.forecasts.all():
        forecast.cancel()
    latest = project.runs.first()
    run = project.runs.create(
        number=latest.number + 1 if latest else 1,
        for_gate=asked.gate,
        last_label=project.labels.aggregate(last=Max("pk"))["last"] or 0,
        **plan | {"parent": parent or plan["parent"]},
    )
    StepGroups.objects.filter(
        run__project=project, run__number__lte=run.number - RUNS_WITH_GROUPS
    ).delete()
    audit(project, actor, "run.start", run=run.number)
    run.send()
    return run


@transaction.atomic
def start_forecast(*, project: Project, asked: RunRequest, actor: str) -> Forecast:
    """It replaces the one before, which would hold a second copy of the model."""
    if asked.own_loop:
        raise UserError("Your own loop sets a run's pace, so it has no forecast.")
    plan = _plan(project, asked, actor)
    # It refuses an address that the run would refuse.
    replicas_at(project, asked.upstream)
    project.forecasts.all().delete()
    job = project.forecasts.create(base_model=asked.base_model, upstream=asked.upstream, **plan)
    job.send()
    return job


@transaction.atomic
def cancel_run(*, run: Run, actor: str) -> None:
    if not run.cancel():
        raise Conflict(f"Run {run.number} has already ended.")
    audit(run.project, actor, "run.cancel", run=run.number)


def pause_run(
    *, run: Run, cause: str, reason: str, until: datetime | None = None, **fields: Any
) -> None:
    """Only a person ends a pause for a hack."""
    run.update_if_held(
        state=State.QUEUED,
        paused=cause,
        pauses=F("pauses") + 1,
        error=storable_text(reason),
        resume_at=None if cause == Pause.HACK else until or timezone.now() + RETRY_AFTER,
        **storable(fields, set()),
    )


@transaction.atomic
def resume_run(*, run: Run, actor: str | None = None) -> None:
    """A person who resumes it also overrules the window, or the symptom that the watch saw."""
    run.project.lock()
    run.refresh_from_db()
    if run.status != "paused":
        raise Conflict(f"Run {run.number} is not paused.")
    if run.suspected:
        if run.project.hacks.filter(run=run.number).exists():
            raise Conflict("This hack has been confirmed: mend the rubric, and restart the run.")
        run.waived.append(run.alarm["symptom"])
    if actor:
        run.ignores_window |= run.paused == Pause.WINDOW
        audit(run.project, actor, "run.resume", run=run.number, after=run.paused)
    run.paused = ""
    run.error = ""
    run.resume_at = None
    run.alarm = {}
    run.save(update_fields=["paused", "error", "resume_at", "alarm", "waived", "ignores_window"])
    run.send()


def halve_budget(*, run: Run) -> None:
    run.refresh_from_db(fields=["summary"])
    tokens = run.config["token_budget"] or run.summary.get("token_budget", CPU_BUDGET)
    budget = max(tokens // 2, SMALLEST_BUDGET)
    run.update_if_held(config=run.config | {"token_budget": budget, "reuse_gigabytes": 0})


@transaction.atomic
def record_step(
    *, run: Run, stage: str, step: int, steps: int, figures: dict[str, Any], groups: Sequence[Any]
) -> None:
    if run.update_if_held(stage=stage, step=step, steps=steps):
        kept = {"figures": storable(figures, set())}
        run.history.update_or_create(stage=stage, step=step, defaults=kept)
        if groups:
            run.groups.update_or_create(step=step, defaults={"groups": storable(groups, set())})


def publish(*, run: Run, name: str, files: Path, lineage: dict[str, Any]) -> Candidate:
    """`lineage` has the base's revision, the tasks, what was taught, and the resolved config."""
    return publish_adapter(
        name=f"run-{run.number}{name}",
        files=files,
        parent=run.parent,
        rubric_version=run.rubric_version.number,
        seed=lineage["config"]["seed"],
        **lineage,
    )


@transaction.atomic
def finish_run(
    *,
    run: Run,
    adapter: Path,
    warm_start: Path | None,
    lineage: dict[str, Any],
    summary: dict[str, Any],
    flat: dict[str, int],
) -> None:
    """Publish the run's adapters, unless it was cancelled or taken over meanwhile."""
    if not run.end(State.DONE, config=lineage["config"], summary=summary, flat=flat):
        return
    if warm_start:
        run.warm_start = publish(run=run, name="-warm-start", files=warm_start, lineage=lineage)
    try:
        run.candidate = publish(run=run, name="", files=adapter, lineage=lineage)
    except OSError:
        if run.warm_start and run.warm_start.adapter:
            shutil.rmtree(run.warm_start.adapter.path)
        raise
    run.save(update_fields=["candidate", "warm_start"])
    run.project.runs.exclude(pk=run.pk).update(flat={})
    transaction.on_commit(lambda: shutil.rmtree(run.folder, ignore_errors=True))
