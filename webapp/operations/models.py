"""The record of which workers and schedulers are alive, and of what they must share."""

import uuid

from django.db import models


class Process(models.Model):
    """A worker or the scheduler, as last heard from."""

    name = models.CharField(max_length=300, unique=True)
    queues = models.JSONField(default=list)
    seen_at = models.DateTimeField()


class Installation(models.Model):
    """What every process must share. There is one row, which the first process to start makes."""

    # It names the marker in the store.
    identity = models.UUIDField(default=uuid.uuid4)
    key_fingerprint = models.CharField(max_length=64)
    # Empty where the files are in the data folder.
    storage_url = models.TextField(blank=True)
    # The time that was last written into the marker. Null until a store has one.
    marked_at = models.DateTimeField(null=True)
