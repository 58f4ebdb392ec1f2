"""What an own loop asks of a run, and what it sends back."""

from django.db import models

from webapp.training.models.runs import Run
from webapp.training.requests import SentGroup


class Completion(models.Model):
    """One turn that an own loop has asked for. The trainer fills in the rest."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="completions")
    name = models.CharField(max_length=50, unique=True)
    # It is text, since PostgreSQL's JSON would reorder the keys that the prompt is made from.
    request = models.TextField()
    waiting = models.BooleanField(default=True)
    refusal = models.TextField(blank=True)
    # A `SampledTurn`.
    sampled = models.JSONField(null=True)
    # The number of steps that the policy had taken when it sampled this.
    version = models.PositiveIntegerField(null=True)
    # The step that it was sent back for.
    step = models.PositiveIntegerField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["run"], condition=models.Q(waiting=True), name="unsampled")]


class Submission(models.Model):
    """An own loop's groups for one step."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="submissions")
    step = models.PositiveIntegerField()
    digest = models.CharField(max_length=32)
    groups = models.JSONField()
    # The id of each group's first prompt.
    task_ids = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "step"], name="one_submission")]

    @property
    def parsed_groups(self) -> list[SentGroup]:
        return [SentGroup.model_validate(group) for group in self.groups]
