from django.db import models

from learning.conversation import Conversation, Task
from webapp.deployments.models import Candidate
from webapp.projects.jobs import Job
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion
from webapp.traces.labelled_tasks import prompt_id


class Study(Job):
    """Work that asks a candidate, and scores it with one version of the rubric."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="%(class)ss")
    candidate = models.ForeignKey(Candidate, models.CASCADE, related_name="+")
    rubric_version = models.ForeignKey(RubricVersion, models.CASCADE)
    author = models.CharField(max_length=160)
    findings = models.JSONField(default=dict)

    class Meta:
        abstract = True


class PromptTrial(Study):
    task_name = "webapp.challengers.tasks.try_prompt"

    prompt = models.TextField()


class Optimisation(Study):
    task_name = "webapp.challengers.tasks.optimise"

    # In the candidate's replies.
    budget = models.PositiveIntegerField()
    prompt_tokens = models.PositiveIntegerField()
    spent = models.PositiveIntegerField(default=0)
    result = models.ForeignKey(Candidate, models.CASCADE, null=True, related_name="+")


class Writing(Study):
    task_name = "webapp.challengers.tasks.write_tasks"

    count = models.PositiveIntegerField()
    # Empty to write from flagged failures.
    document_name = models.CharField(max_length=200, blank=True)
    # Kept only until the job is done.
    document = models.TextField(blank=True)


class Verdict(models.TextChoices):
    UNREVIEWED = "unreviewed"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class SyntheticTask(models.Model):
    """Model-written. It is no trace, so neither the gate nor a leaderboard can draw it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="synthetic_tasks")
    # The failure or the document that it was written from.
    trace_id = models.CharField(max_length=200, blank=True)
    document_name = models.CharField(max_length=200, blank=True)
    question = models.TextField()
    reference = models.TextField()
    messages = models.JSONField()
    tools = models.JSONField()
    solved = models.FloatField()
    verdict = models.CharField(max_length=20, choices=Verdict, default=Verdict.UNREVIEWED)
    created_at = models.DateTimeField(auto_now_add=True)

    @property
    def task(self) -> Task:
        return Task(
            prompt_id(self.messages),
            Conversation(self.messages, self.tools),
            reference=self.reference,
            trace_id=self.trace_id,
            recorded=() if self.tools else None,
            synthetic=True,
        )
