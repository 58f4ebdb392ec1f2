"""Problems, the failures that they consist of, their rates in releases, and their jobs."""

import numpy as np
from django.db import models
from django.utils import timezone

from learning.problems.clustering import Vectors
from learning.problems.naming import LONGEST_NAME
from learning.problems.rates import Rate, change_interval
from learning.rewards.terms import JudgeTerm
from webapp.core.jobs import ACTIVE, Job
from webapp.core.queues import JobQueue
from webapp.projects.models import Project
from webapp.releases.models import Release
from webapp.review.models import Queue
from webapp.traces.models import Label, Source, Split

SHAPING = models.Q(label__trace__split=Split.TRAIN, label__evidence=False, label__withdrawn=False)
"""The failures that may shape a problem, its name and its fix. All others only measure it."""


class ProblemState(models.TextChoices):
    OPEN = "open"
    FIXING = "fixing", "Being fixed"
    CLOSED = "closed"
    DISMISSED = "dismissed"


UNRESOLVED = [ProblemState.OPEN, ProblemState.FIXING]


class NamedBy(models.TextChoices):
    KEYWORDS = "keywords"
    JUDGE = "judge"
    PERSON = "person"


class Problem(models.Model):
    """Failures that went wrong in the same way."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="problems")
    # Both are empty until a job has named it.
    name = models.CharField(max_length=LONGEST_NAME, blank=True)
    named_by = models.CharField(max_length=20, choices=NamedBy, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    state = models.CharField(max_length=20, choices=ProblemState, default=ProblemState.OPEN)
    # Why it is in that state. It holds figures and members' names, and no customer's text.
    reason = models.TextField(blank=True)
    state_since = models.DateTimeField(default=timezone.now)
    closed_by = models.ForeignKey("ReleaseRate", models.SET_NULL, null=True, related_name="+")
    # Only conversations after this can close it again.
    reopened_at = models.DateTimeField(null=True)

    # The primary keys of the training traces that its fix found, when they had no label.
    similar_traces = models.JSONField(default=list)
    review_queue = models.ForeignKey(Queue, models.SET_NULL, null=True, related_name="+")
    stored_term = models.JSONField(default=dict)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name or f"Problem {self.pk}"

    @property
    def is_unresolved(self) -> bool:
        return self.state in UNRESOLVED

    @property
    def drafted_term(self) -> JudgeTerm | None:
        return JudgeTerm.model_validate(self.stored_term) if self.stored_term else None

    def emphasised_trace_ids(self) -> set[str]:
        """Return the ids of the traces whose tasks a run is to draw more often."""
        if self.state != ProblemState.FIXING:
            return set()
        failed = self.failures.filter(SHAPING).values_list("label__trace__external_id", flat=True)
        similar = self.project.traces.filter(pk__in=self.similar_traces, split=Split.TRAIN)
        return {*failed, *similar.values_list("external_id", flat=True)}


class Failure(models.Model):
    """A standing bad label, with the embedding by which it is grouped. It goes with its trace."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="failures")
    label = models.OneToOneField(Label, models.CASCADE, related_name="+")
    problem = models.ForeignKey(Problem, models.SET_NULL, null=True, related_name="failures")
    # A problem has several clusters after a merge, and each goes on attracting its own kind.
    cluster = models.PositiveBigIntegerField(default=0)
    # Whether the vector is of the label's note. Otherwise it is of the question and the reply.
    has_note = models.BooleanField()
    # The model that gave the vector. Both are empty until it has.
    embedder = models.TextField(blank=True)
    stored_vector = models.BinaryField(default=b"")

    @property
    def vector(self) -> Vectors:
        return np.frombuffer(self.stored_vector, np.float16).astype(np.float32)


class ReleaseRate(models.Model):
    """How often one source found a problem under a release's champion, and under its challenger."""

    problem = models.ForeignKey(Problem, models.CASCADE, related_name="rates")
    release = models.ForeignKey(Release, models.CASCADE, related_name="problem_rates")
    source = models.CharField(max_length=20, choices=Source)
    failures_before = models.PositiveIntegerField()
    rated_before = models.PositiveIntegerField()
    failures_after = models.PositiveIntegerField()
    rated_after = models.PositiveIntegerField()
    # The rise in the failures that say too little to tell whether they are this problem.
    hidden_after = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["-release_id", "problem_id", "source"]
        constraints = [
            models.UniqueConstraint(
                fields=["problem", "release", "source"], name="one_rate_a_source"
            )
        ]

    @property
    def before(self) -> Rate:
        return Rate(self.failures_before, self.rated_before)

    @property
    def after(self) -> Rate:
        return Rate(self.failures_after, self.rated_after)

    @property
    def change(self) -> tuple[float, float]:
        return change_interval(self.before, self.after)


class ProblemSearch(Job):
    """Groups new failures, and measures the problems. A project keeps its latest."""

    queue = JobQueue.JUDGING

    project = models.ForeignKey(Project, models.CASCADE, related_name="problem_searches")
    # What `schedule.fingerprint` gave for the labels and releases that it took into account.
    fingerprint = models.JSONField(default=list)
    embedded = models.PositiveIntegerField(default=0)
    to_embed = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project"],
                condition=models.Q(state__in=ACTIVE),
                name="one_active_problem_search",
            )
        ]

    def run(self) -> None:
        from webapp.problems.searching import run_search

        run_search(self)


class FixJob(Job):
    """Queues conversations like a problem's, and drafts its term. A problem keeps its latest."""

    queue = JobQueue.JUDGING

    project = models.ForeignKey(Project, models.CASCADE, related_name="fix_jobs")
    problem = models.ForeignKey(Problem, models.CASCADE, related_name="fix_jobs")
    author = models.CharField(max_length=160)

    def run(self) -> None:
        from webapp.problems.fixing import run_fix

        run_fix(self)
