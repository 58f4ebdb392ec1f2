from django.db import models
from django.utils import timezone

from webapp.core.jobs import ACTIVE, Job
from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.projects import webhooks
from webapp.projects.models import Project
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import OPEN, Status
from webapp.rubrics.models import RubricVersion
from webapp.traces.fields import OrderedJSONField
from webapp.traces.models import Arm, Call


class Release(models.Model):
    """One challenger's way through the gate, with its evidence."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="releases")
    number = models.PositiveIntegerField()
    champion = models.ForeignKey(Candidate, models.RESTRICT, related_name="+")
    challenger = models.ForeignKey(Candidate, models.RESTRICT, related_name="+")
    rubric_version = models.ForeignKey(RubricVersion, models.RESTRICT)
    # Copied at the start, so that nobody can pick the rule after seeing the data.
    stored_rule = models.JSONField()
    salt = models.CharField(max_length=32)
    status = models.CharField(max_length=20, choices=Status, default=Status.OFFLINE)
    reason = models.TextField(blank=True)
    offline = models.JSONField(default=dict)
    shadow = models.JSONField(default=dict)
    live = models.JSONField(default=dict)
    holdback = models.JSONField(default=dict)
    # Each has who, why, and what the gate had said.
    overrides = models.JSONField(default=list)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-number"]
        constraints = [
            models.UniqueConstraint(fields=["project", "number"], name="release_number_is_unique"),
            models.UniqueConstraint(
                fields=["project"], condition=models.Q(status__in=OPEN), name="one_open_release"
            ),
        ]

    @property
    def rule(self) -> ReleaseRule:
        return ReleaseRule.model_validate(self.stored_rule)

    @property
    def is_open(self) -> bool:
        return self.status in OPEN


class OfflineJob(Job):
    queue = JobQueue.JUDGING

    release = models.OneToOneField(Release, models.CASCADE, related_name="offline_job")

    def run(self) -> None:
        from webapp.releases import actions, offline

        actions.finish_offline(job=self, finding=offline.compare(self.release))

    @classmethod
    def perform(cls, pk: int) -> None:
        from webapp.releases.actions import fail_releases_of_failed_jobs

        super().perform(pk)
        fail_releases_of_failed_jobs()


class Pin(models.Model):
    """A case that every challenger must pass."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="pins")
    task_id = models.CharField(max_length=32)
    trace_id = models.CharField(max_length=200)
    messages = models.JSONField()
    tools = OrderedJSONField()
    expected = models.TextField()
    match = models.CharField(max_length=10)
    author = models.CharField(max_length=160)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["project", "task_id"], name="one_pin_a_task")
        ]


class TaskUse(models.Model):
    """How many challengers a held-out task has judged."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="task_uses", db_index=False)
    task_id = models.CharField(max_length=32)
    count = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "task_id"], name="one_use_count")]


class ShadowReply(models.Model):
    release = models.ForeignKey(Release, models.CASCADE, related_name="shadow_replies")
    reply_id = models.CharField(max_length=200)
    # "same", "text", "tools" or "failed".
    difference = models.CharField(max_length=10)
    error = models.TextField(blank=True)
    champion_ms = models.PositiveIntegerField()
    challenger_ms = models.PositiveIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["release", "reply_id"], name="one_shadow")]


class Experiment(models.Model):
    """A release's live test, or the holdback after its promotion."""

    release = models.ForeignKey(Release, models.CASCADE, related_name="experiments")
    holdback = models.BooleanField(default=False)
    active = models.BooleanField(default=True, db_index=True)
    salt = models.CharField(max_length=32)
    # Of all users, in both arms.
    percent = models.FloatField()
    started_at = models.DateTimeField(default=timezone.now)
    ramped_at = models.DateTimeField(default=timezone.now)
    # The key of the last call that has been enrolled.
    cursor = models.PositiveBigIntegerField(default=0)
    evidence = models.JSONField(default=dict)
    # Of [units, low, high].
    history = models.JSONField(default=list)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["release", "holdback"], name="one_of_each")]

    def calls(self) -> "models.QuerySet[Call]":
        own = Call.objects.filter(experiment=self.release.number, holdback=self.holdback)
        return own.filter(trace__project=self.release.project_id)


class Unit(models.Model):
    """A user or conversation. Each flag is cleared as its values are added, so they count once."""

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="units", db_index=False)
    key = models.CharField(max_length=32)
    arm = models.CharField(max_length=20, choices=Arm)
    first_at = models.DateTimeField()
    to_guard = models.BooleanField(default=True)
    to_grade = models.BooleanField()
    to_value = models.BooleanField()
    value = models.FloatField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "key"], name="one_unit_a_key")]
        indexes = [
            models.Index(
                fields=["experiment", "first_at"],
                condition=models.Q(**{it: True}),
                name=f"units_{it}",
            )
            for it in ("to_guard", "to_grade", "to_value")
        ]


class Grading(Job):
    """Scores an experiment's calls with the veto and audit terms."""

    queue = JobQueue.JUDGING

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="gradings")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["experiment"], condition=models.Q(state__in=ACTIVE), name="one_grading"
            )
        ]

    def run(self) -> None:
        from webapp.releases.grading import grade

        grade(self)


class Outcome(models.Model):
    """What came of a session, as the app reports it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="outcomes", db_index=False)
    name = models.CharField(max_length=60)
    session_id = models.CharField(max_length=200)
    value = models.FloatField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "name", "session_id"], name="one_outcome")
        ]


class Announcement(Job):
    queue = JobQueue.UPKEEP

    release = models.ForeignKey(Release, models.CASCADE, related_name="announcements")
    event = models.JSONField()

    def run(self) -> None:
        project = self.release.project
        webhooks.deliver(self, project, project.preferences.release_webhook, self.event)
