"""The job that erases data."""

from django.db import models
from django.template.defaultfilters import pluralize

from webapp.core.jobs import Job, State
from webapp.core.queues import JobQueue
from webapp.projects.models import ErasedUser, Project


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
    # Those that belonged to no trace, such as refused records and waiting spans.
    records = models.PositiveBigIntegerField(default=0, db_default=0)
    # The uploaded files that named the user, and were deleted before their import.
    uploads = models.PositiveIntegerField(default=0, db_default=0)
    erased_user = models.OneToOneField(ErasedUser, models.SET_NULL, null=True, related_name="+")
    # The candidates that were trained on them, or descend from one that was.
    adapters = models.JSONField(default=list)
    cancelled_run = models.PositiveIntegerField(null=True)

    class Meta:
        ordering = ["-pk"]

    @property
    def late_calls(self) -> int:
        """Return how many of the user's calls were still in a spool, and were dropped later."""
        return self.erased_user.late_calls if self.erased_user else 0

    @property
    def found_no_trace(self) -> bool:
        return self.state == State.DONE and not self.traces and not self.late_calls

    @property
    def summary(self) -> str:
        """Return sentences that say what has been deleted."""
        deleted = []
        if not self.found_no_trace:
            deleted.append(f"{self.traces:,} trace{pluralize(self.traces)}")
        if self.late_calls:
            deleted.append(f"{self.late_calls:,} call{pluralize(self.late_calls)} from a spool")
        if self.checks:
            plural = pluralize(self.checks)
            deleted.append(f"{self.checks} pinned case{plural} or confirmed hack{plural}")
        if self.records:
            deleted.append(f"{self.records:,} other record{pluralize(self.records)}")
        if self.uploads:
            deleted.append(f"{self.uploads} uploaded file{pluralize(self.uploads)}")

        sentences = []
        if self.found_no_trace:
            sentences.append("No trace of this user was found. Check the id and the project.")
        if deleted:
            sentences.append(f"Deleted {', '.join(deleted)}.")
        if self.cancelled_run:
            sentences.append(f"Run {self.cancelled_run} was cancelled.")
        return " ".join(sentences)

    def run(self) -> None:
        from webapp.privacy.erasure import run_erasure

        run_erasure(self)
