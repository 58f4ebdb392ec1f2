"""What was sent, and what became of it."""

import zstandard
from django.db import models
from django.db.models.functions import Now
from django.utils import timezone

from learning.formats.entries import RawRecord
from webapp.projects.models import Project
from webapp.traces.models.conversations import Trace


class Packed(models.Model):
    """A row that holds a record's own bytes, compressed."""

    format = models.CharField(max_length=20, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    # Compressed with zstd.
    data = models.BinaryField()

    class Meta:
        abstract = True

    @staticmethod
    def pack(raw: RawRecord | None) -> dict[str, object]:
        """Return this model's columns for a record, or for a row that keeps none."""
        if raw is None:
            return {"format": "", "data": b"", "created_at": timezone.now()}
        return {
            "format": raw.format,
            "data": zstandard.compress(raw.data, level=1),
            "created_at": timezone.now(),
        }

    @property
    def raw(self) -> RawRecord:
        data = zstandard.decompress(bytes(self.data))
        return RawRecord(self.format, data)  # type: ignore[arg-type]


class Original(Packed):
    """A record as it was sent.

    Most are in a chain, where a row needs those before it. So store and move them only through
    `webapp.traces.originals`, and delete one that has a trace only with that trace.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="originals", db_index=False)
    # Empty while a fragment waits for the rest of its call.
    trace = models.ForeignKey(Trace, models.CASCADE, null=True, related_name="originals")
    # The record's id, or its call's key.
    key = models.CharField(max_length=200)
    fragment = models.BooleanField(default=False)
    # How many rows of its chain come before it. Null if it is in no chain.
    depth = models.PositiveSmallIntegerField(null=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["project", "key"], condition=models.Q(fragment=True), name="fragments"
            )
        ]

    @property
    def raw(self) -> RawRecord:
        """Return the record. `originals.read_originals` reads all of a trace's with one query."""
        if not self.depth:
            return super().raw
        chained = Original.objects.filter(
            trace=self.trace_id, format=self.format, depth__isnull=False, pk__lte=self.pk
        )
        # Ordering by an expression keeps PostgreSQL from walking all traces' rows by their keys.
        newest_first = chained.order_by(-models.F("pk")).values_list("data", flat=True)
        frames = list(newest_first[: self.depth + 1])
        decompressor = zstandard.ZstdDecompressor()
        data = decompressor.decompress_content_dict_chain([bytes(frame) for frame in frames[::-1]])
        return RawRecord(self.format, data)  # type: ignore[arg-type]


class SpanContext(models.Model):
    """The user and session that a span gives to the calls under it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="contexts", db_index=False)
    thread = models.CharField(max_length=32)
    # Empty for the root span.
    span = models.CharField(max_length=32, blank=True)
    user_id = models.CharField(max_length=200, blank=True)
    session_id = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "thread", "span"], name="one_context_a_span")
        ]


class RefusedRecord(Packed):
    """A record or a whole request that was not stored, and why."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="refused")
    # The route or the file that it came by.
    via = models.CharField(max_length=300)
    # Empty where the whole request was refused.
    position = models.CharField(max_length=40, blank=True)
    error = models.TextField()


class IgnoredCount(models.Model):
    """How many spans, log events and other records were not about an LLM.

    The count is the sum of a project's rows. Writers that work at once each add to another.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="ignored_counts")
    count = models.PositiveBigIntegerField(default=0)
