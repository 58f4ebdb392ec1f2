"""Releases, their experiments and jobs, and what the gate keeps from one release to the next."""

from django.db import models
from django.utils import timezone

from webapp.core.jobs import ACTIVE, Job
from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.projects import webhooks
from webapp.projects.models import Project
from webapp.releases.evidence import (
    ExperimentState,
    GateOverride,
    IntervalPoint,
    LiveEvidence,
    OfflineEvidence,
    ReleaseEvent,
    ShadowEvidence,
)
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
    # It seeds the choice of held-out tasks, and the live test's split of the users.
    salt = models.CharField(max_length=32)
    # It ends after the offline comparison, whatever that finds.
    offline_only = models.BooleanField(default=False, db_default=False)
    status = models.CharField(max_length=20, choices=Status, default=Status.OFFLINE)
    reason = models.TextField(blank=True)
    # The properties below read each of these five as a record.
    offline = models.JSONField(default=dict)
    shadow = models.JSONField(default=dict)
    live = models.JSONField(default=dict)
    holdback = models.JSONField(default=dict)
    overrides = models.JSONField(default=list)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-number"]
        constraints = [
            models.UniqueConstraint(fields=["project", "number"], name="release_number_is_unique"),
            models.UniqueConstraint(
                fields=["project"],
                condition=models.Q(status__in=OPEN),
                name="one_open_release",
            ),
        ]

    @property
    def rule(self) -> ReleaseRule:
        return ReleaseRule.model_validate(self.stored_rule)

    @property
    def offline_evidence(self) -> OfflineEvidence:
        return OfflineEvidence.model_validate(self.offline)

    @property
    def shadow_evidence(self) -> ShadowEvidence:
        return ShadowEvidence.model_validate(self.shadow)

    @property
    def live_evidence(self) -> LiveEvidence:
        return LiveEvidence.model_validate(self.live)

    @property
    def holdback_evidence(self) -> LiveEvidence:
        return LiveEvidence.model_validate(self.holdback)

    @property
    def gate_overrides(self) -> list[GateOverride]:
        return [GateOverride.model_validate(entry) for entry in self.overrides]

    @property
    def is_open(self) -> bool:
        return self.status in OPEN


class OfflineJob(Job):
    """Runs a release's offline comparison."""

    queue = JobQueue.JUDGING

    release = models.OneToOneField(Release, models.CASCADE, related_name="offline_job")

    def run(self) -> None:
        from webapp.releases.offline.comparison import compare_offline
        from webapp.releases.stages import finish_offline

        decision = compare_offline(self.release)
        finish_offline(job=self, decision=decision)

    @classmethod
    def perform(cls, pk: int) -> None:
        """Run the job and, if it fails, fail its release without waiting for the scheduler."""
        from webapp.releases.stages import fail_releases_of_failed_jobs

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
            models.UniqueConstraint(fields=["project", "task_id"], name="one_pin_a_task"),
        ]


class TaskUse(models.Model):
    """How many challengers a held-out task has judged."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="task_uses", db_index=False)
    task_id = models.CharField(max_length=32)
    count = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "task_id"], name="one_use_count")]


class ShadowReply(models.Model):
    """How the challenger's reply to one live request differed from the champion's."""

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
    # The share of all users who are enrolled, in both arms together.
    percent = models.FloatField()
    started_at = models.DateTimeField(default=timezone.now)
    ramped_at = models.DateTimeField(default=timezone.now)
    # When the arms' sizes or ratings became uneven. Empty while they are even.
    uneven_since = models.DateTimeField(null=True)
    # The key of the last call that has been enrolled.
    cursor = models.PositiveBigIntegerField(default=0)
    # `state` and `interval_history` read these two as records.
    evidence = models.JSONField(default=dict)
    history = models.JSONField(default=list)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["release", "holdback"], name="one_of_each")]

    @property
    def state(self) -> ExperimentState | None:
        """The running statistics, or None before the first check."""
        if not self.evidence:
            return None
        return ExperimentState.model_validate(self.evidence)

    @property
    def interval_history(self) -> list[IntervalPoint]:
        return [IntervalPoint(units, low, high) for units, low, high in self.history]

    def calls(self) -> "models.QuerySet[Call]":
        """Return the calls that the gateway served in either arm."""
        return Call.objects.filter(
            trace__project=self.release.project_id,
            experiment=self.release.number,
            holdback=self.holdback,
        )


class Unit(models.Model):
    """A user or a conversation in an experiment.

    Each `to_` flag is cleared as its values are added to the comparison, so that they count once.
    """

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
                condition=models.Q(**{flag: True}),
                name=f"units_{flag}",
            )
            for flag in ("to_guard", "to_grade", "to_value")
        ]


class Grading(Job):
    """Scores an experiment's calls with the veto and audit terms."""

    queue = JobQueue.JUDGING

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="gradings")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["experiment"],
                condition=models.Q(state__in=ACTIVE),
                name="one_grading",
            ),
        ]

    def run(self) -> None:
        from webapp.releases.live.grading import grade_units

        grade_units(self)


class Outcome(models.Model):
    """What came of a session, as the app reports it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="outcomes", db_index=False)
    name = models.CharField(max_length=60)
    session_id = models.CharField(max_length=200)
    value = models.FloatField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "name", "session_id"], name="one_outcome"),
        ]


class Announcement(Job):
    """Posts a release's change of status to the project's release webhook."""

    queue = JobQueue.UPKEEP

    release = models.ForeignKey(Release, models.CASCADE, related_name="announcements")
    event = models.JSONField()

    @property
    def release_event(self) -> ReleaseEvent:
        return ReleaseEvent.model_validate(self.event)

    def run(self) -> None:
        project = self.release.project
        url = project.preferences.release_webhook
        webhooks.deliver(self, project, url, self.release_event.as_json())
