"""The Celery queues, which keep one kind of work from waiting behind another."""

from enum import StrEnum


class JobQueue(StrEnum):
    UPKEEP = "upkeep"
    """Periodic tasks, health checks and webhooks, which all end quickly."""
    INGEST = "ingest"
    JUDGING = "judging"
    TRAINING = "training"
