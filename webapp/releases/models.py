from django.db import models

from webapp.deployments.models import Candidate
from webapp.projects.jobs import Job
from webapp.projects.models import Project
from webapp.projects.preferences import ReleaseRule
from webapp.rubrics.models import RubricVersion


class Status(models.TextChoices):
    OFFLINE = "offline", "Comparing offline"
    LIVE = "live", "Live test"
    PASSED = "passed", "Waiting for approval"
    PROMOTED = "promoted"
    REJECTED = "rejected"
    INCONCLUSIVE = "inconclusive", "Not enough evidence"
    STOPPED = "stopped"
    FAILED = "failed"


OPEN = [Status.OFFLINE, Status.LIVE, Status.PASSED]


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
    live = models.JSONField(default=dict)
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
    task_name = "webapp.releases.tasks.compare_offline"

    release = models.OneToOneField(Release, models.CASCADE, related_name="offline_job")
