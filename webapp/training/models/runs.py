"""Runs and forecasts, and the records of a run's steps."""

from pathlib import Path
from typing import NamedTuple

from django.db import models
from pydantic import TypeAdapter

from learning.datasets.coverage import Coverage
from learning.training.config import TrainingConfig
from learning.training.records import GroupRecord, StepMetrics
from webapp.core.jobs import ACTIVE, Job, State
from webapp.core.queues import JobQueue
from webapp.core.storage.files import working_path
from webapp.core.storage.names import ADAPTERS, RUNS
from webapp.deployments.models import Adapter, Candidate
from webapp.deployments.training_adapters import TRAINING_FOLDER
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion
from webapp.training.records import RunSummary, StoredAlarm
from webapp.training.requests import Teacher

COVERAGE_JSON = TypeAdapter(Coverage)
OPEN_RELEASES = ("offline", "shadow", "live", "passed")
"""The statuses in which a challenger gets requests. Releases are a later stage than training, so
they cannot be imported here."""


def training_adapters_folder() -> Path:
    """Return the folder of the adapters that a server loads only while a job trains or checks it.

    It lies among the published adapters, where a model server can read it or be given a copy.
    """
    return working_path(f"{ADAPTERS}/{TRAINING_FOLDER}")


class Stage(models.TextChoices):
    """The stages of a run, in order."""

    PREPARING = "preparing", "Building tasks and the reward"
    RATE_SEARCH = "rate_search", "Trying learning rates for the warm start"
    WARM_START = "warm_start", "Warm start"
    GRPO = "grpo", "GRPO"


class Pause(models.TextChoices):
    """Why a run is paused: a suspected hack, the closed window, an outage or a full disk."""

    HACK = "hack"
    WINDOW = "window"
    SERVICE = "service"
    DISK = "disk"


class StartingPoint(NamedTuple):
    """The base model that a job trains, and the adapter that it goes on from."""

    model: str
    adapter: Adapter | None


class SubprocessJob(Job):
    """A job that loads a model to train, and so is carried out in a subprocess."""

    queue = JobQueue.TRAINING

    class Meta:
        abstract = True

    @classmethod
    def perform(cls, pk: int) -> None:
        """Claim the job and run it. The subprocess has a heartbeat too, to outlive its worker."""
        if job := cls.claim(pk):
            # A slow machine can take longer to start the subprocess than a job may be silent.
            with job.heartbeat():
                job.run()


class TrainingJob(SubprocessJob):
    """What a run and a forecast share."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="%(class)ss")
    started_by = models.CharField(max_length=160)
    parent = models.ForeignKey(Candidate, models.RESTRICT, related_name="+")
    rubric_version = models.ForeignKey(RubricVersion, models.RESTRICT)
    # The sources whose labels train.
    sources = models.JSONField()
    # A `TrainingConfig`: as it was requested, and once the job is done as it was resolved.
    config = models.JSONField()
    teacher = models.JSONField(null=True)
    # A `TraceFilter`, which is empty for all traces.
    filter = models.JSONField(default=dict)
    # Whether the user's own code plays the episodes.
    own_loop = models.BooleanField(default=False)
    summary = models.JSONField(default=dict)
    # It is null until the tasks have been gathered.
    coverage = models.JSONField(null=True)

    class Meta:
        abstract = True

    @property
    def training_config(self) -> TrainingConfig:
        return TrainingConfig.model_validate(self.config)

    @property
    def parsed_teacher(self) -> Teacher | None:
        return Teacher.model_validate(self.teacher) if self.teacher else None

    @property
    def parsed_summary(self) -> RunSummary:
        return RunSummary.model_validate(self.summary)

    @property
    def parsed_coverage(self) -> Coverage | None:
        return COVERAGE_JSON.validate_python(self.coverage) if self.coverage else None

    @property
    def origin(self) -> StartingPoint:
        return StartingPoint(self.parent.model, self.parent.adapter)

    @property
    def policy_folder(self) -> Path:
        """Return the folder in which the job gives its weights to a server that samples."""
        return training_adapters_folder() / str(self.pk)

    def run(self) -> None:
        from webapp.training.launcher import run_in_subprocess

        run_in_subprocess(self)


class Forecast(TrainingJob):
    """A trial that says what a run would use and take."""

    # These stand in for the parent's, since making a candidate for them would start a server.
    base_model = models.CharField(max_length=500, blank=True)
    upstream = models.CharField(max_length=500, blank=True, db_default="")

    @property
    def origin(self) -> StartingPoint:
        if self.base_model:
            return StartingPoint(self.base_model, adapter=None)
        return super().origin

    @property
    def policy_folder(self) -> Path:
        """Return one folder for the project, so each forecast clears what a cancelled one left."""
        return training_adapters_folder() / f"forecast-{self.project_id}"


class Run(TrainingJob):
    """A training run. A project has at most one that is queued, running or paused."""

    claimable = {"paused": ""}

    number = models.PositiveIntegerField()
    # True until the result has been offered to the gate.
    for_gate = models.BooleanField(default=True)
    # Why it was not, if that is so.
    missed_gate = models.TextField(blank=True, db_default="")
    # The key of the project's latest label when it was started.
    last_label = models.PositiveBigIntegerField(default=0)

    stage = models.CharField(max_length=20, choices=Stage, default=Stage.PREPARING)
    step = models.PositiveIntegerField(default=0)
    steps = models.PositiveIntegerField(default=0)
    candidate = models.ForeignKey(Candidate, models.RESTRICT, null=True, related_name="+")
    warm_start = models.ForeignKey(Candidate, models.RESTRICT, null=True, related_name="+")
    # By a task's id, how many of its latest groups in a row had no spread of rewards. The next run
    # draws those tasks less.
    flat = models.JSONField(default=dict)

    # A paused run is queued, and no worker may claim it. `error` says why.
    paused = models.CharField(max_length=20, choices=Pause, blank=True)
    pauses = models.PositiveIntegerField(default=0)
    resume_at = models.DateTimeField(null=True)
    ignores_window = models.BooleanField(default=False)
    alarm = models.JSONField(default=dict)
    # The symptoms that an admin has overruled, in this run alone.
    waived = models.JSONField(default=list)
    # Whether an own loop has said that it will send no more.
    closed = models.BooleanField(default=False)

    class Meta:
        ordering = ["-number"]
        constraints = [
            models.UniqueConstraint(fields=["project", "number"], name="run_number_is_unique"),
            models.UniqueConstraint(
                fields=["project"], condition=models.Q(state__in=ACTIVE), name="one_active_run"
            ),
        ]

    @property
    def training_config(self) -> TrainingConfig:
        """Return the run's settings, with the waived symptoms among those that are unwatched."""
        config = super().training_config
        unwatched = list(dict.fromkeys(config.unwatched + self.waived))
        return config.model_copy(update={"unwatched": unwatched})

    @property
    def parsed_alarm(self) -> StoredAlarm:
        """Return the hack watch's alarm. Its fields are empty if there has been none."""
        return StoredAlarm.model_validate(self.alarm)

    @property
    def status(self) -> str:
        """Return the job's state, or "paused"."""
        if self.paused and self.state == State.QUEUED:
            return "paused"
        return self.state

    @property
    def suspected(self) -> bool:
        """Say whether the run is paused for a suspected hack."""
        return self.status == "paused" and self.paused == Pause.HACK

    @property
    def tries(self) -> int:
        """Count the attempts, without those that only ended a pause."""
        return self.attempt - self.pauses

    @property
    def stored_as(self) -> str:
        """The name of the store's folder that holds its datasets and checkpoints until it ends."""
        return f"{RUNS}/{self.pk}"

    @property
    def datasets_stored_as(self) -> str:
        return f"{self.stored_as}/datasets.jsonl"

    @property
    def healthy_stored_as(self) -> str:
        """The name of the adapter from before a suspected hack."""
        return f"{self.stored_as}/healthy"

    @property
    def folder(self) -> Path:
        """The folder in which this process would train it."""
        return working_path(self.stored_as)

    def run(self) -> None:
        from webapp.training.launcher import train_or_pause

        train_or_pause(self)


class RunStep(models.Model):
    """The metrics of one step of a run."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="history")
    stage = models.CharField(max_length=20, choices=Stage)
    step = models.PositiveIntegerField()
    figures = models.JSONField()

    class Meta:
        ordering = ["step"]
        constraints = [
            models.UniqueConstraint(fields=["run", "stage", "step"], name="run_step_is_unique")
        ]

    @property
    def metrics(self) -> StepMetrics:
        return StepMetrics.model_validate(self.figures)


class StepGroups(models.Model):
    """The rollouts of one GRPO step."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="groups")
    step = models.PositiveIntegerField()
    groups = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "step"], name="one_set_of_groups")]

    @property
    def parsed_groups(self) -> list[GroupRecord]:
        return [GroupRecord.model_validate(group) for group in self.groups]
