"""Online evals with their verdicts and alerts, and the base of jobs that ask a candidate."""

from datetime import datetime
from urllib.parse import urlencode

from django.db import models
from django.utils import timezone

from webapp.core.jobs import ACTIVE, Job
from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.evals.records import RuleCalibration
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Trace, Verdict

# The filter's bound is inclusive, and a score of 0.5 passes.
_HIGHEST_FAILING_SCORE = 0.4999
_HAS_ERROR = models.Q(error__gt="")


class RuleKind(models.TextChoices):
    """What a rule goes by."""

    RUBRIC = "rubric", "A rubric, which scores each reply"
    NEXT_MESSAGE = "next_message", "What the user wrote next: an objection, a repeat or thanks"


class Rule(models.Model):
    """An online eval, which scores a sample of the matching traces.

    It is never edited, so that its pass rate stays comparable over time.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="rules")
    name = models.CharField(max_length=60)
    filter = models.JSONField(default=dict)
    sample_percent = models.FloatField(default=100)
    kind = models.CharField(max_length=20, choices=RuleKind, default=RuleKind.RUBRIC)
    # It is null unless the kind is `RUBRIC`.
    rubric_version = models.ForeignKey(RubricVersion, models.RESTRICT, null=True, blank=True)
    alert_url = models.CharField(max_length=500, blank=True)
    paused = models.BooleanField(default=False)
    # The cursor. It has seen the traces that changed before this moment and, of those that changed
    # at this moment, the keys up to `seen_trace`.
    seen_until = models.DateTimeField(default=timezone.now)
    seen_trace = models.PositiveBigIntegerField(default=0)
    # A back-fill works down from this key.
    backfill_below = models.PositiveBigIntegerField(null=True)
    # The names of the rubric's terms that have scored any reply so far.
    applied_terms = models.JSONField(default=list)
    # A `RuleCalibration` of a rule that reads next messages, and a hash of what it was made from.
    stored_calibration = models.JSONField(null=True)
    calibration_inputs = models.CharField(max_length=32, blank=True)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_rule_a_name")]

    @property
    def score_name(self) -> str:
        """The name of its scores on traces, which sets them apart from those that senders bring."""
        return f"rule: {self.name}"

    @property
    def author(self) -> str:
        """The author of its labels."""
        return f"rule {self.name}"

    @property
    def calibration(self) -> RuleCalibration | None:
        stored = self.stored_calibration
        return RuleCalibration.model_validate(stored) if stored else None

    @property
    def idle_terms(self) -> list[str]:
        """The names of the terms that could count, and have not applied to any reply."""
        if self.rubric_version is None or not self.applied_terms:
            return []
        names = [term.name for term in self.rubric_version.rubric.terms if term.role != "audit"]
        return [name for name in names if name not in self.applied_terms]

    def errors_since(self, since: datetime) -> "models.QuerySet[Evaluation]":
        return self.evaluations.filter(_HAS_ERROR, timestamp__gte=since)

    def failures_filter(self, since: datetime | None) -> TraceFilter:
        """Return the filter that lists the traces which it failed."""
        conditions = {"score": self.score_name, "score_max": _HIGHEST_FAILING_SCORE, "since": since}
        return TraceFilter.model_validate(conditions)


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
    # It is empty where scoring failed, no term applied, or the user showed no reaction.
    verdict = models.CharField(max_length=10, choices=Verdict, blank=True)
    error = models.TextField(blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["rule", "trace"], name="one_evaluation_each"),
        ]
        indexes = [
            models.Index(fields=["rule", "timestamp"], name="evaluations_in_time"),
            models.Index(fields=["rule", "verdict", "timestamp"], name="evaluations_by_verdict"),
            models.Index(
                fields=["rule", "verdict", "model", "timestamp"], name="evaluations_by_model"
            ),
            models.Index(
                fields=["rule", "timestamp"], condition=_HAS_ERROR, name="evaluations_with_errors"
            ),
        ]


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
        """The query of the page that lists the traces which failed since the drop."""
        return urlencode({"since": self.since.isoformat()})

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
