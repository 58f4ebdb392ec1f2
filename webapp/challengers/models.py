from django.db import models

from learning.datasets.task_ids import prompt_id
from webapp.deployments.models import Candidate
from webapp.projects.jobs import Job
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion
from webapp.traces.fields import OrderedJSONField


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
    # The ids of the tasks that the writer saw, and their users' keys, as an adapter keeps them.
    learnt = models.JSONField(default=list)
    result = models.ForeignKey(Candidate, models.CASCADE, null=True, related_name="+")


def learnt_by_prompt(candidate: Candidate) -> set[str]:
    found = candidate.project.optimisations.filter(result__system_prompt=candidate.system_prompt)
    return {name for learnt in found.values_list("learnt", flat=True) for name in learnt}


class Writing(Study):
    task_name = "webapp.challengers.tasks.write_tasks"

    count = models.PositiveIntegerField()
    # Empty to write from flagged failures.
    document_name = models.CharField(max_length=200, blank=True)
    # Kept until the job ends, or for a day if it fails.
    document = models.TextField(blank=True)


class Verdict(models.TextChoices):
    UNREVIEWED = "unreviewed"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class SyntheticTask(models.Model):
    """Model-written. It is no trace, so neither the gate nor a leaderboard can draw it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="synthetic_tasks")
    # The failure that it is like, or the trace whose system prompt a document's task has.
    trace_id = models.CharField(max_length=200, blank=True)
    document_name = models.CharField(max_length=200, blank=True)
    question = models.TextField()
    reference = models.TextField()
    messages = models.JSONField()
    tools = OrderedJSONField()
    solved = models.FloatField()
    verdict = models.CharField(max_length=20, choices=Verdict, default=Verdict.UNREVIEWED)
    created_at = models.DateTimeField(auto_now_add=True)

    @property
    def task_id(self) -> str:
        return prompt_id(self.messages)
