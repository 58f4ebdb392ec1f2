from pathlib import Path

from django.conf import settings
from django.db import models

from learning.training.config import TrainingConfig
from webapp.core.jobs import ACTIVE, Job, State
from webapp.core.queues import JobQueue
from webapp.deployments.models import Adapter, Candidate
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion
from webapp.training.requests import Timetable


class Stage(models.TextChoices):
    PREPARING = "preparing", "Building tasks and the reward"
    WARM_START = "warm_start", "Warm start"
    GRPO = "grpo", "GRPO"


class Pause(models.TextChoices):
    HACK = "hack"
    WINDOW = "window"
    SERVICE = "service"
    DISK = "disk"


class TrainingJob(Job):
    """What to train, in a subprocess."""

    queue = JobQueue.TRAINING

    project = models.ForeignKey(Project, models.CASCADE, related_name="%(class)ss")
    started_by = models.CharField(max_length=160)
    parent = models.ForeignKey(Candidate, models.RESTRICT, related_name="+")
    rubric_version = models.ForeignKey(RubricVersion, models.RESTRICT)
    sources = models.JSONField()
    config = models.JSONField()
    teacher = models.JSONField(null=True)
    # Of a `TraceFilter`. Empty for all traces.
    filter = models.JSONField(default=dict)
    # The caller's own code plays the episodes.
    own_loop = models.BooleanField(default=False)
    summary = models.JSONField(default=dict)
    # Of a `Coverage`. Empty until the tasks have been gathered.
    coverage = models.JSONField(null=True)

    class Meta:
        abstract = True

    @property
    def training_config(self) -> TrainingConfig:
        return TrainingConfig(**self.config)

    @property
    def origin(self) -> tuple[str, Adapter | None]:
        """The base model and the adapter to start from."""
        return self.parent.model, self.parent.adapter

    @property
    def policy_folder(self) -> Path:
        """Among the adapters, where a model server can read it."""
        return Path(settings.HOME, "adapters", ".training", str(self.pk))

    @classmethod
    def perform(cls, pk: int) -> None:
        """Claim the job and run it. The subprocess keeps the heartbeat, to outlive its worker."""
        if job := cls.claim(pk):
            job.run()

    def run(self) -> None:
        from webapp.training.launcher import run_in_subprocess

        run_in_subprocess(self)


class Forecast(TrainingJob):
    """What a run would use and take."""

    # In place of the parent's, since a candidate for it would start a server.
    base_model = models.CharField(max_length=500, blank=True)
    upstream = models.CharField(max_length=500, blank=True, db_default="")

    @property
    def origin(self) -> tuple[str, Adapter | None]:
        return (self.base_model, None) if self.base_model else super().origin

    @property
    def policy_folder(self) -> Path:
        """One for the project, so that each forecast clears what a cancelled one has left."""
        return super().policy_folder.with_name(f"forecast-{self.project_id}")


class Run(TrainingJob):
    claimable = {"paused": ""}

    number = models.PositiveIntegerField()
    # True until the result has been offered to the gate.
    for_gate = models.BooleanField(default=True)
    # The key of the project's latest label when it was started.
    last_label = models.PositiveBigIntegerField(default=0)

    stage = models.CharField(max_length=20, choices=Stage, default=Stage.PREPARING)
    step = models.PositiveIntegerField(default=0)
    steps = models.PositiveIntegerField(default=0)
    candidate = models.ForeignKey(Candidate, models.RESTRICT, null=True, related_name="+")
    warm_start = models.ForeignKey(Candidate, models.RESTRICT, null=True, related_name="+")
    # Tasks whose latest groups had no spread, which the next run draws less.
    flat = models.JSONField(default=dict)

    # A paused run is queued, and no worker may claim it. `error` says why.
    paused = models.CharField(max_length=20, choices=Pause, blank=True)
    pauses = models.PositiveIntegerField(default=0)
    resume_at = models.DateTimeField(null=True)
    ignores_window = models.BooleanField(default=False)
    alarm = models.JSONField(default=dict)
    # The symptoms that an admin has overruled, in this run alone.
    waived = models.JSONField(default=list)
    # Of an own loop, which has said that it will send no more.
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
        config = super().training_config
        return config.model_copy(
            update={"unwatched": [*dict.fromkeys(config.unwatched + self.waived)]}
        )

    @property
    def status(self) -> str:
        return "paused" if self.paused and self.state == State.QUEUED else self.state

    @property
    def suspected(self) -> bool:
        return self.status == "paused" and self.paused == Pause.HACK

    @property
    def tries(self) -> int:
        return self.attempt - self.pauses

    @property
    def folder(self) -> Path:
        return Path(settings.HOME, "runs", str(self.pk))

    @property
    def datasets_file(self) -> Path:
        return self.folder / "datasets.jsonl"

    def run(self) -> None:
        from webapp.training.launcher import train_or_pause

        train_or_pause(self)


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


class StepGroups(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="groups")
    step = models.PositiveIntegerField()
    groups = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "step"], name="one_set_of_groups")]


class Completion(models.Model):
    """One turn that an own loop has asked for. The trainer fills in the rest."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="completions")
    name = models.CharField(max_length=50, unique=True)
    # As text, since PostgreSQL's JSON would reorder the keys that the prompt is made from.
    request = models.TextField()
    waiting = models.BooleanField(default=True)
    refusal = models.TextField(blank=True)
    sampled = models.JSONField(null=True)
    version = models.PositiveIntegerField(null=True)
    # The step that it was sent back for.
    step = models.PositiveIntegerField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["run"], condition=models.Q(waiting=True), name="unsampled")]


class Submission(models.Model):
    """An own loop's groups for one step."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="submissions")
    step = models.PositiveIntegerField()
    digest = models.CharField(max_length=32)
    groups = models.JSONField()
    task_ids = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "step"], name="one_submission")]


class Schedule(models.Model):
    project = models.OneToOneField(Project, models.CASCADE)
    stored_timetable = models.JSONField(default=dict)
    next_at = models.DateTimeField(null=True)

    @property
    def timetable(self) -> Timetable:
        return Timetable.model_validate(self.stored_timetable)


class Skip(models.Model):
    """A turn of the schedule at which no run started."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="skips")
    cause = models.CharField(max_length=20)
    reason = models.TextField()
    after_run = models.PositiveIntegerField()
    at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["-at"]


def schedule_of(project: Project) -> Schedule:
    return Schedule.objects.filter(project=project).first() or Schedule(project=project)
