from django.db import models
from django.utils import timezone

from webapp.core.jobs import ACTIVE, Job
from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion
from webapp.traces.models import Label, Trace, Verdict


class Rule(models.Model):
    """Never edited, so that its figures stay comparable over time."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="rules")
    name = models.CharField(max_length=60)
    filter = models.JSONField(default=dict)
    sample_percent = models.FloatField(default=100)
    rubric_version = models.ForeignKey(RubricVersion, models.RESTRICT)
    alert_url = models.CharField(max_length=500, blank=True)
    paused = models.BooleanField(default=False)
    # It has seen the traces that changed up to this moment and, at that moment, this key.
    seen_until = models.DateTimeField(default=timezone.now)
    seen_trace = models.PositiveBigIntegerField(default=0)
    # A back-fill works down from this key.
    backfill_below = models.PositiveBigIntegerField(null=True)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_rule_a_name")]

    @property
    def score_name(self) -> str:
        """Apart from the scores that senders bring."""
        return f"rule: {self.name}"


class Round(Job):
    """Works through what a rule has not seen."""

    queue = JobQueue.JUDGING

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="rounds")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["rule"], condition=models.Q(state__in=ACTIVE), name="one_active_round"
            )
        ]

    def run(self) -> None:
        from webapp.evals.scoring import run_round

        run_round(self)


class Evaluation(models.Model):
    rule = models.ForeignKey(Rule, models.CASCADE, related_name="evaluations")
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="+")
    # Of the conversation when it was scored. One that grows is scored again.
    length = models.PositiveIntegerField()
    timestamp = models.DateTimeField()
    model = models.CharField(max_length=200, blank=True)
    # Empty where scoring failed, or no term applied.
    verdict = models.CharField(max_length=10, choices=Verdict, blank=True)
    error = models.TextField(blank=True)
    label = models.ForeignKey(Label, models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["rule", "trace"], name="one_evaluation_each")
        ]
        indexes = [models.Index(fields=["rule", "timestamp"], name="evaluations_in_time")]


class Alert(Job):
    """As a job, its delivery to the rule's address."""

    queue = JobQueue.UPKEEP

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="alerts")
    text = models.TextField()
    since = models.DateTimeField()
    until = models.DateTimeField()
    dismissed = models.BooleanField(default=False)

    def run(self) -> None:
        from webapp.evals.alerts import deliver

        deliver(self)


class CandidateJob(Job):
    """Work that asks a candidate, and scores it with one version of the rubric."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="%(class)ss")
    candidate = models.ForeignKey(Candidate, models.CASCADE, related_name="+")
    rubric_version = models.ForeignKey(RubricVersion, models.CASCADE)
    author = models.CharField(max_length=160)
    findings = models.JSONField(default=dict)

    class Meta:
        abstract = True
