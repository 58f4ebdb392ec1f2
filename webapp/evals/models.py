"""Online evals with their verdicts and alerts, and the base of jobs that ask a candidate."""

from urllib.parse import urlencode

from django.db import models
from django.utils import timezone

from webapp.core.jobs import ACTIVE, Job
from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion
from webapp.traces.models import Label, Trace, Verdict

# The filter's bound is inclusive, and a score of 0.5 passes.
_HIGHEST_FAILING_SCORE = 0.4999


class Rule(models.Model):
    """An online eval, which scores a sample of the matching traces with one rubric version.

    It is never edited, so that its pass rate stays comparable over time.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="rules")
    name = models.CharField(max_length=60)
    filter = models.JSONField(default=dict)
    sample_percent = models.FloatField(default=100)
    rubric_version = models.ForeignKey(RubricVersion, models.RESTRICT)
    alert_url = models.CharField(max_length=500, blank=True)
    paused = models.BooleanField(default=False)
    # The cursor. It has seen the traces that changed before this moment and, of those that changed
    # at this moment, the keys up to `seen_trace`.
    seen_until = models.DateTimeField(default=timezone.now)
    seen_trace = models.PositiveBigIntegerField(default=0)
    # A back-fill works down from this key.
    backfill_below = models.PositiveBigIntegerField(null=True)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_rule_a_name")]

    @property
    def score_name(self) -> str:
        """The name of its scores on traces, which sets them apart from those that senders bring."""
        return f"rule: {self.name}"


class Round(Job):
    """Scores the traces that a rule has not seen."""

    queue = JobQueue.JUDGING

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="rounds")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["rule"],
                condition=models.Q(state__in=ACTIVE),
                name="one_active_round",
            ),
        ]

    def run(self) -> None:
        from webapp.evals.scoring import run_round

        run_round(self)


class Evaluation(models.Model):
    """A rule's latest verdict on one trace."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="evaluations")
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="+")
    # The number of messages when it was scored. A conversation that grows is scored again.
    length = models.PositiveIntegerField()
    timestamp = models.DateTimeField()
    model = models.CharField(max_length=200, blank=True)
    # It is empty where scoring failed, or no term applied.
    verdict = models.CharField(max_length=10, choices=Verdict, blank=True)
    error = models.TextField(blank=True)
    label = models.ForeignKey(Label, models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["rule", "trace"], name="one_evaluation_each"),
        ]
        indexes = [models.Index(fields=["rule", "timestamp"], name="evaluations_in_time")]


class Alert(Job):
    """A drop in a rule's pass rate. As a job, it posts itself to the rule's address."""

    queue = JobQueue.UPKEEP

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="alerts")
    text = models.TextField()
    since = models.DateTimeField()
    until = models.DateTimeField()
    dismissed = models.BooleanField(default=False)

    @property
    def failures_query(self) -> str:
        """The filter that lists the traces which failed since the drop."""
        conditions = {
            "score": self.rule.score_name,
            "score_max": _HIGHEST_FAILING_SCORE,
            "since": self.since.isoformat(),
        }
        return urlencode(conditions)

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
