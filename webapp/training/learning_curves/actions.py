"""Starts and cancels learning curves."""

from collections.abc import Collection

from django.db import transaction
from django.db.models import Q

from learning.errors import UserError
from learning.stats.learning_curve import MIN_VALIDATION_UNITS, check_sample_sizes
from learning.training.config import TrainingConfig
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, State
from webapp.deployments.actions import training_parent
from webapp.deployments.models import Candidate
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.models import current_rubric
from webapp.traces.models import Split, Verdict
from webapp.training.models import LearningCurve

_SETTINGS_FOR_THE_HARDWARE = {"rank", "ranks", "four_bit", "gradient_checkpointing"}


@transaction.atomic
def start_learning_curve(
    *, project: Project, actor: str, config: TrainingConfig | None = None
) -> LearningCurve:
    """Queue a learning curve of the labels that the project has now."""
    project.lock()
    if project.learning_curves.filter(state__in=ACTIVE).exists():
        raise Conflict("A learning curve is under way: wait for it, or cancel it.")
    if config:
        _check_config(config)

    # These counts are quick, and at least the true ones. The job checks again with those.
    sources = project.preferences.training_sources
    check_sample_sizes(
        conversations=_count_with_a_right_reply(project, Split.TRAIN, sources),
        validation_units=_count_with_a_right_reply(project, Split.VALIDATION, sources),
    )

    parent = training_parent(project)
    curve = project.learning_curves.create(
        started_by=actor,
        parent=parent,
        rubric_version=current_rubric(project),
        sources=sources,
        config=(config or _default_config(project, parent)).model_dump(),
    )
    audit(project, actor, "learning_curve.start", id=curve.pk)
    curve.send()
    return curve


def _check_config(config: TrainingConfig) -> None:
    if config.steps:
        raise UserError("A learning curve runs no GRPO: leave steps unset.")
    if config.warm_start_epochs == 0:
        raise UserError("A learning curve measures the warm start: warm_start_epochs cannot be 0.")
    if config.validation_tasks < MIN_VALIDATION_UNITS:
        raise UserError(
            f"A learning curve needs validation_tasks of at least {MIN_VALIDATION_UNITS}."
        )


def _count_with_a_right_reply(project: Project, split: Split, sources: Collection[str]) -> int:
    gives_a_reply = Q(verdict=Verdict.GOOD) | ~Q(correction="") | Q(corrected_call__isnull=False)
    labels = project.labels.filter(
        gives_a_reply, trace__split=split, source__in=sources, evidence=False
    )
    return labels.order_by().values("trace").distinct().count()


def _default_config(project: Project, parent: Candidate) -> TrainingConfig:
    """Return the defaults, with the settings by which the latest run fitted this model."""
    latest = project.runs.filter(state=State.DONE, parent__model=parent.model).first()
    if latest is None:
        return TrainingConfig()
    settings = latest.training_config.model_dump(include=_SETTINGS_FOR_THE_HARDWARE)
    return TrainingConfig.model_validate(settings)


@transaction.atomic
def cancel_learning_curve(*, curve: LearningCurve, actor: str) -> None:
    """Cancel a curve. Its trainer exits at its next heartbeat."""
    if not curve.cancel():
        raise Conflict("This learning curve has already ended.")
    audit(curve.project, actor, "learning_curve.cancel", id=curve.pk)
