"""The API's routes for learning curves."""

from datetime import datetime
from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field

from learning.training.config import TrainingConfig
from learning.types.records import Record
from webapp.core.jobs import State
from webapp.core.requests import StrictRequest
from webapp.projects.access import KeyRequest
from webapp.training.learning_curves.actions import cancel_learning_curve, start_learning_curve
from webapp.training.learning_curves.records import CurveEstimate, CurvePoint
from webapp.training.learning_curves.verdicts import verdict_in_words
from webapp.training.models import LearningCurve

router = Router(tags=["runs"])


class LearningCurveRequest(StrictRequest):
    """The settings of a learning curve."""

    config: TrainingConfig | None = Field(
        None, description="Unset: the defaults, with the latest run's settings for the hardware."
    )


class CurvePointResponse(Record):
    """The warm start's quality after training on some of the labels."""

    labels: int
    conversations: int
    examples: int
    quality: float = Field(description="The mean agreement with validation references, 0 to 1.")
    interval: tuple[float, float] = Field(description="The quality's 95% interval.")
    validation_tasks: int
    validation_units: int = Field(description="The conversations or groups that were scored.")


class LearningCurveResponse(Record):
    """A learning curve, with the points that have been measured so far."""

    id: int
    state: str
    waiting_for: str | None = Field(description="`run` or `window`, while it waits.")
    step: int = Field(description="The warm start's progress, on the point that is being trained.")
    steps: int
    error: str
    started_by: str
    created_at: datetime
    base_model: str
    rubric_version: int
    config: dict[str, Any] = Field(description="The fields of a `TrainingConfig`.")
    points: list[CurvePointResponse]
    unused_labels: int = Field(description="Labels on training tasks that give no example.")
    estimate: CurveEstimate | None
    conclusion: str = Field(description="The estimate's verdict as a sentence, once it is done.")


class LearningCurveListResponse(Record):
    """A project's learning curves, the latest first."""

    items: list[LearningCurveResponse]


def _describe_point(point: CurvePoint) -> CurvePointResponse:
    return CurvePointResponse(
        labels=point.labels,
        conversations=point.conversations,
        examples=point.examples,
        quality=point.quality,
        interval=point.interval,
        validation_tasks=point.validation_tasks,
        validation_units=len(point.known_scores),
    )


def _describe(curve: LearningCurve) -> LearningCurveResponse:
    is_waiting = curve.state == State.QUEUED and curve.waiting_for
    return LearningCurveResponse(
        id=curve.pk,
        state=curve.state,
        waiting_for=curve.waiting_for if is_waiting else None,
        step=curve.step,
        steps=curve.steps,
        error=curve.error,
        started_by=curve.started_by,
        created_at=curve.created_at,
        base_model=curve.parent.model,
        rubric_version=curve.rubric_version.number,
        config=curve.config,
        points=[_describe_point(point) for point in curve.parsed_points],
        unused_labels=curve.unused_labels,
        estimate=curve.parsed_estimate,
        conclusion=verdict_in_words(curve),
    )


@router.post("/learning-curves", response=LearningCurveResponse)
def post_learning_curve(
    request: KeyRequest, body: LearningCurveRequest | None = None
) -> LearningCurveResponse:
    """Measure the warm start at a quarter, a half and all of the labels. No adapter is kept."""
    key = request.auth
    config = body.config if body else None
    return _describe(start_learning_curve(project=key.project, actor=key.actor, config=config))


@router.get("/learning-curves", response=LearningCurveListResponse)
def list_learning_curves(request: KeyRequest) -> LearningCurveListResponse:
    """List the project's learning curves, the latest first."""
    curves = request.auth.project.learning_curves.select_related("parent", "rubric_version")
    return LearningCurveListResponse(items=[_describe(curve) for curve in curves])


@router.get("/learning-curves/{int:pk}", response=LearningCurveResponse)
def get_learning_curve(request: KeyRequest, pk: int) -> LearningCurveResponse:
    """Return a learning curve. It has an estimate once its state is done."""
    return _describe(get_object_or_404(request.auth.project.learning_curves, pk=pk))


@router.post("/learning-curves/{int:pk}/cancel", response=LearningCurveResponse)
def post_learning_curve_cancel(request: KeyRequest, pk: int) -> LearningCurveResponse:
    """Cancel a learning curve. It keeps the points that it has measured."""
    curve = get_object_or_404(request.auth.project.learning_curves, pk=pk)
    cancel_learning_curve(curve=curve, actor=request.auth.actor)
    curve.refresh_from_db()
    return _describe(curve)
