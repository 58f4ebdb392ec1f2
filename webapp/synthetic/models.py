"""Synthetic tasks, and the job that generates them."""

from django.db import models

from learning.datasets.task_ids import prompt_id
from webapp.core.queues import JobQueue
from webapp.evals.models import CandidateJob
from webapp.projects.models import Project
from webapp.synthetic.findings import GenerationFindings
from webapp.traces.fields import OrderedJSONField


class GenerationJob(CandidateJob):
    """Has `count` tasks written, and keeps those that the candidate solves only sometimes."""

    queue = JobQueue.JUDGING

    count = models.PositiveIntegerField()
    # Empty to write from flagged failures.
    document_name = models.CharField(max_length=200, blank=True)
    # Kept until the job ends, or for a day if it fails.
    document = models.TextField(blank=True)

    class Meta:
        db_table = "challengers_writing"

    @property
    def report(self) -> GenerationFindings:
        """Return the findings so far as a record."""
        return GenerationFindings.model_validate(self.findings)

    def run(self) -> None:
        from webapp.synthetic.job import run_generation

        run_generation(self)


class ReviewStatus(models.TextChoices):
    UNREVIEWED = "unreviewed"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class SyntheticTask(models.Model):
    """A model-written task. As it is no trace, neither the gate nor a leaderboard can draw it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="synthetic_tasks")
    # The failure that it is like, or the trace whose system prompt a document's task has.
    trace_id = models.CharField(max_length=200, blank=True)
    document_name = models.CharField(max_length=200, blank=True)
    question = models.TextField()
    reference = models.TextField()
    messages = models.JSONField()
    tools = OrderedJSONField()
    # The share of the candidate's samples that passed.
    solved = models.FloatField()
    verdict = models.CharField(max_length=20, choices=ReviewStatus, default=ReviewStatus.UNREVIEWED)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        db_table = "challengers_synthetictask"

    @property
    def task_id(self) -> str:
        return prompt_id(self.messages)
