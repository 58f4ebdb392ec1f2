"""The job that erases data."""

from django.db import models
from django.template.defaultfilters import pluralize

from webapp.core.jobs import Job
from webapp.core.queues import JobQueue
from webapp.projects.models import Project


class Erasure(Job):
    """Deletes one end user's data, or all that is older than `before`."""

    queue = JobQueue.INGEST

    project = models.ForeignKey(Project, models.CASCADE, related_name="erasures")
    author = models.CharField(max_length=160)
    before = models.DateTimeField(null=True)
    # The user's ids and sessions, which are forgotten at the end.
    subject = models.JSONField(default=dict)
    traces = models.PositiveBigIntegerField(default=0)
    # Pinned cases and confirmed hacks that went with them.
    checks = models.PositiveIntegerField(default=0)
    # The candidates that were trained on them, or descend from one that was.
    adapters = models.JSONField(default=list)
    cancelled_run = models.PositiveIntegerField(null=True)

    class Meta:
        ordering = ["-pk"]

    @property
    def summary(self) -> str:
        """Return a phrase that says what has been deleted."""
        text = f"{self.traces} trace{pluralize(self.traces)}"
        if self.checks:
            plural = pluralize(self.checks)
            text += f", {self.checks} pinned case{plural} or confirmed hack{plural}"
        if self.cancelled_run:
            text += f". Run {self.cancelled_run} was cancelled"
        return text

    def run(self) -> None:
        from webapp.privacy.erasure import run_erasure

        run_erasure(self)
