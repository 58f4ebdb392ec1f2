"""Carries out a claimed learning curve. Only the subprocess imports this, since it loads torch."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from learning.errors import Paused
from learning.models.policy import load_base_info
from learning.stats.learning_curve import MORE_LABELS, extrapolate
from learning.training.learning_curve import CurvePlan, measure_point
from learning.training.memory_estimate import check_memory
from webapp.core.jobs import State
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import store
from webapp.datasets.gathering import GatherOptions, gather
from webapp.rubrics.grading import build_grader
from webapp.traces.models import Split
from webapp.training.learning_curves.records import CurveEstimate, CurvePoint
from webapp.training.learning_curves.waiting import cause_to_wait, make_wait
from webapp.training.models import LearningCurve, Wait
from webapp.training.run_files import fetch_checkpoints, keep_checkpoint


def run_learning_curve(curve: LearningCurve) -> None:
    """Measure the points that are still missing, until the curve is done or has to wait."""
    try:
        _measure(curve)
    except Paused as pause:
        if pause.cause not in Wait.values:
            raise
        make_wait(curve=curve, cause=Wait(pause.cause))


def _measure(curve: LearningCurve) -> None:
    plan, training_labels = _make_plan(curve)
    fingerprint = plan.fingerprint
    # A label that was withdrawn or erased since the last attempt makes its points another curve's.
    points = curve.parsed_points if fingerprint == curve.fingerprint else []
    is_held = curve.update_if_held(
        fingerprint=fingerprint,
        points=[point.as_json() for point in points],
        unused_labels=max(training_labels - plan.subsets[-1].labels, 0),
    )
    if not is_held:
        return

    check_memory(plan.base.name, plan.config)
    grader = build_grader(curve.project, plan.rubric)

    def report(stage: str, step: int, steps: int, *_: object) -> None:
        curve.update_if_held(step=step, steps=steps)

    for subset in plan.subsets[len(points) :]:
        scores = measure_point(
            plan,
            subset,
            grader=grader,
            folder=fetch_checkpoints(f"{curve.stored_as}/{fingerprint}-{subset.conversations}"),
            report=report,
            pause_wanted=partial(_pause_wanted, curve),
            checkpoint_saved=partial(keep_checkpoint, curve),
        )
        point = CurvePoint(
            labels=subset.labels,
            conversations=subset.conversations,
            examples=len(subset.examples),
            validation_tasks=len(plan.validation_tasks),
            scores=scores,
        )
        points.append(point)
        stored_points = [point.as_json() for point in points]
        if not curve.update_if_held(points=stored_points, step=0, steps=0):
            return

    if curve.end(State.DONE, estimate=_estimate(points).as_json(), config=plan.config.model_dump()):
        with suppress(StoreUnavailable):
            store().delete_folder(curve.stored_as)


def _make_plan(curve: LearningCurve) -> tuple[CurvePlan, int]:
    """Return the plan, and the number of labels on training tasks, whether it uses them or not."""
    # Later labels are ignored, so that an attempt after a wait or a kill has the same plan.
    options = GatherOptions(sources=curve.sources, candidate=curve.parent, until=curve.created_at)
    train = gather(curve.project, Split.TRAIN, options)
    validation = gather(curve.project, Split.VALIDATION, options)
    plan = CurvePlan.of(
        load_base_info(curve.parent.model),
        curve.rubric_version.rubric,
        curve.training_config,
        train=train,
        validation=validation,
    )
    return plan, len(train.ledger.labels)


def _pause_wanted(curve: LearningCurve) -> Paused | None:
    if cause := cause_to_wait(curve):
        return Paused(cause, cause.label)
    return None


def _estimate(points: Sequence[CurvePoint]) -> CurveEstimate:
    """Extrapolate from the validation units that every point has a score for."""
    scores: list[list[float]] = [[] for _ in points]
    for unit_scores in zip(*(point.scores for point in points), strict=True):
        if None in unit_scores:
            continue
        for point_scores, score in zip(scores, unit_scores, strict=True):
            point_scores.append(score)

    extrapolation = extrapolate([point.labels for point in points], scores)
    return CurveEstimate(
        more_labels=MORE_LABELS,
        gain=extrapolation.gain,
        interval=extrapolation.interval,
        validation_units=len(scores[0]),
        verdict=extrapolation.verdict,
    )
