"""The job that measures a learning curve."""

from pathlib import Path

from django.db import models

from learning.training.config import TrainingConfig
from webapp.core.jobs import ACTIVE
from webapp.core.storage.files import working_path
from webapp.core.storage.names import RUNS
from webapp.deployments.models import Candidate
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion
from webapp.training.learning_curves.records import CurveEstimate, CurvePoint
from webapp.training.models.runs import SubprocessJob

LEARNING_CURVES = f"{RUNS}/learning-curves"
"""The store's folder that holds each unfinished learning curve's checkpoints."""


class Wait(models.TextChoices):
    """What a learning curve waits for."""

    RUN = "run", "a run or a forecast to end"
    WINDOW = "window", "the training window to open"


class LearningCurve(SubprocessJob):
    """Three trial warm starts on more and more of the labels. It publishes no adapter."""

    claimable = {"waiting_for": ""}

    project = models.ForeignKey(Project, models.CASCADE, related_name="learning_curves")
    started_by = models.CharField(max_length=160)
    # It gives the base model and the system prompt. Its adapter is not used.
    parent = models.ForeignKey(Candidate, models.RESTRICT, related_name="+")
    rubric_version = models.ForeignKey(RubricVersion, models.RESTRICT)
    # The sources whose labels train.
    sources = models.JSONField()
    # A `TrainingConfig`: as it was requested, and once the job is done as it was resolved.
    config = models.JSONField()

    # A waiting curve is queued, and no worker may claim it.
    waiting_for = models.CharField(max_length=20, choices=Wait, blank=True)
    waits = models.PositiveIntegerField(default=0)
    step = models.PositiveIntegerField(default=0)
    steps = models.PositiveIntegerField(default=0)

    # That of the plan by which `points` were measured.
    fingerprint = models.CharField(max_length=64, blank=True)
    points = models.JSONField(default=list)
    unused_labels = models.PositiveIntegerField(default=0)
    estimate = models.JSONField(null=True)

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(
                fields=["project"],
                condition=models.Q(state__in=ACTIVE),
                name="one_active_learning_curve",
            ),
        ]

    @property
    def training_config(self) -> TrainingConfig:
        return TrainingConfig.model_validate(self.config)

    @property
    def parsed_points(self) -> list[CurvePoint]:
        return [CurvePoint.model_validate(point) for point in self.points]

    @property
    def parsed_estimate(self) -> CurveEstimate | None:
        return CurveEstimate.model_validate(self.estimate) if self.estimate else None

    @property
    def tries(self) -> int:
        """Count the attempts, without those that only ended a wait."""
        return self.attempt - self.waits

    @property
    def stored_as(self) -> str:
        return f"{LEARNING_CURVES}/{self.pk}"

    @property
    def folder(self) -> Path:
        """The folder in which this process would train it."""
        return working_path(self.stored_as)

    def run(self) -> None:
        from webapp.training.launcher import measure_or_wait

        measure_or_wait(self)
