"""The record of which workers and schedulers are alive."""

from django.db import models


class Process(models.Model):
    """A worker or the scheduler, as last heard from."""

    name = models.CharField(max_length=300, unique=True)
    queues = models.JSONField(default=list)
    seen_at = models.DateTimeField()
