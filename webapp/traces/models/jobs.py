"""The background jobs that import traces, or act on many at once."""

from datetime import timedelta

from django.db import models
from django.utils import timezone

from webapp.core.jobs import Job, State
from webapp.core.queues import JobQueue
from webapp.core.storage.names import UPLOADS
from webapp.projects.models import Project

_TIME_FOR_A_BATCH = timedelta(seconds=30)


class Upload(models.Model):
    """A file that came through the browser, to be previewed and imported."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="uploads")
    name = models.CharField(max_length=255)
    size = models.PositiveBigIntegerField()
    stored_as = models.UUIDField(unique=True)
    author = models.CharField(max_length=160)
    created_at = models.DateTimeField(auto_now_add=True)

    @property
    def file_name(self) -> str:
        """The name of its file in the store."""
        return f"{UPLOADS}/{self.stored_as.hex}"


class ImportJob(Job):
    """The import of one upload."""

    queue = JobQueue.INGEST

    upload = models.OneToOneField(Upload, models.CASCADE, related_name="job")
    # The fields of a `ReadOptions`.
    options = models.JSONField()
    bytes_read = models.PositiveBigIntegerField(default=0)
    entries_read = models.PositiveBigIntegerField(default=0)
    # How many records had each status, and how many labels were new.
    counts = models.JSONField(default=dict)

    @property
    def may_still_count(self) -> bool:
        """Tell whether it was only just cancelled, so that its worker may be storing a batch."""
        if self.state != State.CANCELLED or self.attempt == 0 or self.ended_at is None:
            return False
        return timezone.now() - self.ended_at < _TIME_FOR_A_BATCH

    def run(self) -> None:
        from webapp.traces.uploads import run_import

        run_import(self)


class BulkAction(models.TextChoices):
    TAG = "tag", "Add a tag"
    UNTAG = "untag", "Remove a tag"
    GOOD = "good", "Flag good"
    BAD = "bad", "Flag bad"
    DELETE = "delete", "Delete"


class BulkJob(Job):
    """One action on all the traces that match a filter."""

    queue = JobQueue.INGEST

    project = models.ForeignKey(Project, models.CASCADE, related_name="bulk_jobs")
    # It comes from the form that asked for the job, so that a double click makes one job.
    token = models.UUIDField(unique=True)
    action = models.CharField(max_length=20, choices=BulkAction)
    # The tag, or the flags' note.
    text = models.TextField(blank=True)
    # The conditions of a `TraceFilter`.
    filter = models.JSONField()
    author = models.CharField(max_length=160)
    # Only smaller primary keys are left. The job works down from the newest that its author saw.
    cursor = models.PositiveBigIntegerField()
    done = models.PositiveBigIntegerField(default=0)

    def run(self) -> None:
        from webapp.traces.bulk import run_bulk_action

        run_bulk_action(self)
