from pathlib import Path

from django.conf import settings
from django.db import models

from webapp.deployments.models import Candidate
from webapp.projects.jobs import ACTIVE, Job
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion


class Stage(models.TextChoices):
    PREPARING = "preparing", "Building tasks and the reward"
    WARM_START = "warm_start", "Warm start"
    GRPO = "grpo", "GRPO"


class Run(Job):
    task_name = "webapp.training.tasks.train"

    project = models.ForeignKey(Project, models.CASCADE, related_name="runs")
    number = models.PositiveIntegerField()
    started_by = models.CharField(max_length=160)
    parent = models.ForeignKey(Candidate, models.RESTRICT, related_name="+")
    rubric_version = models.ForeignKey(RubricVersion, models.RESTRICT)
    sources = models.JSONField()
    config = models.JSONField()
    # True until the result has been offered to the gate.
    for_gate = models.BooleanField(default=True)

    stage = models.CharField(max_length=20, choices=Stage, default=Stage.PREPARING)
    step = models.PositiveIntegerField(default=0)
    steps = models.PositiveIntegerField(default=0)
    summary = models.JSONField(default=dict)
    candidate = models.ForeignKey(Candidate, models.RESTRICT, null=True, related_name="+")
    warm_start = models.ForeignKey(Candidate, models.RESTRICT, null=True, related_name="+")

    class Meta:
        ordering = ["-number"]
        constraints = [
            models.UniqueConstraint(fields=["project", "number"], name="run_number_is_unique"),
            models.UniqueConstraint(
                fields=["project"], condition=models.Q(state__in=ACTIVE), name="one_active_run"
            ),
        ]

    @property
    def folder(self) -> Path:
        return Path(settings.HOME, "runs", str(self.pk))


class RunStep(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="history")
    stage = models.CharField(max_length=20, choices=Stage)
    step = models.PositiveIntegerField()
    figures = models.JSONField()

    class Meta:
        ordering = ["step"]
        constraints = [
            models.UniqueConstraint(fields=["run", "stage", "step"], name="run_step_is_unique")
        ]
