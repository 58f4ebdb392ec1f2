import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from django.db import transaction

from learning.errors import UserError
from learning.training.config import TrainingConfig
from webapp.deployments.actions import publish_adapter
from webapp.deployments.models import champion_of
from webapp.projects.actions import audit
from webapp.projects.errors import Conflict
from webapp.projects.jobs import ACTIVE, State
from webapp.projects.models import Project
from webapp.rubrics.models import current_rubric
from webapp.traces.models import Split
from webapp.training.models import Run


@transaction.atomic
def start_run(
    *, project: Project, config: TrainingConfig, actor: str, for_gate: bool = True
) -> Run:
    project.lock()
    if active := project.runs.filter(state__in=ACTIVE).first():
        raise Conflict(f"Run {active.number} is under way: wait for it, or cancel it.")
    if not project.traces.filter(split=Split.TRAIN).exists():
        raise UserError("There are no training traces yet: send some, flag them, then retrain.")
    latest = project.runs.first()
    run = project.runs.create(
        number=latest.number + 1 if latest else 1,
        started_by=actor,
        parent=champion_of(project),
        rubric_version=current_rubric(project),
        sources=project.preferences.training_sources,
        config=config.model_dump(),
        for_gate=for_gate,
    )
    audit(project, actor, "run.start", run=run.number)
    run.send()
    return run


@transaction.atomic
def cancel_run(*, run: Run, actor: str) -> None:
    if not run.cancel():
        raise Conflict(f"Run {run.number} has already ended.")
    audit(run.project, actor, "run.cancel", run=run.number)


@transaction.atomic
def record_step(*, run: Run, stage: str, step: int, steps: int, figures: dict[str, Any]) -> None:
    if run.update_if_held(stage=stage, step=step, steps=steps):
        run.history.update_or_create(stage=stage, step=step, defaults={"figures": figures})


@transaction.atomic
def finish_run(
    *,
    run: Run,
    adapter: Path,
    warm_start: Path | None,
    config: TrainingConfig,
    summary: dict[str, Any],
    task_ids: Sequence[str],
    taught: Sequence[str],
    base_revision: str,
) -> None:
    """Publish the run's adapters, unless it was cancelled or taken over meanwhile."""
    if not run.end(State.DONE, config=config.model_dump(), summary=summary):
        return
    lineage: dict[str, Any] = {
        "parent": run.parent,
        "base_revision": base_revision,
        "rubric_version": run.rubric_version.number,
        "task_ids": task_ids,
        "taught": taught,
        "config": config.model_dump(),
        "seed": config.seed,
    }
    name = f"run-{run.number}"
    if warm_start:
        run.warm_start = publish_adapter(name=f"{name}-warm-start", files=warm_start, **lineage)
    run.candidate = publish_adapter(name=name, files=adapter, **lineage)
    run.save(update_fields=["candidate", "warm_start"])
    transaction.on_commit(lambda: shutil.rmtree(run.folder, ignore_errors=True))
