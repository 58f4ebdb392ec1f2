"""Starts the job that ranks a queue's traces, when traces or labels have come since its last."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from webapp.core.jobs import State
from webapp.projects.models import Project
from webapp.review.models import Priority, Queue, RankingJob
from webapp.traces.models import Label

_PAUSE_AFTER_FAILED_JOB = timedelta(minutes=5)


def latest_ids(project: Project) -> tuple[int, int]:
    """Return the primary keys of the project's latest trace and label, or 0 where it has none."""
    trace = project.traces.aggregate(latest=Max("pk"))["latest"]
    label = Label.history.filter(project=project).aggregate(latest=Max("pk"))["latest"]
    return trace or 0, label or 0


def is_ranking_current(queue: Queue) -> bool:
    """Say whether the queue's order has taken every trace and label into account."""
    if queue.priority != Priority.INFORMATIVE:
        return True
    return queue.ranked.latest_ids == latest_ids(queue.project)


@transaction.atomic
def start_ranking_if_due(*, queue: Queue, pause: timedelta = timedelta()) -> RankingJob | None:
    """Start a job, unless one is active or ended within `pause`. Return the queue's latest job."""
    queue.project.lock()
    last_job = queue.ranking_jobs.order_by("pk").last()
    if is_ranking_current(queue) or (last_job and not _has_rested(last_job, pause)):
        return last_job

    queue.ranking_jobs.all().delete()
    job = queue.ranking_jobs.create(project=queue.project)
    job.send()
    return job


@transaction.atomic
def poll_ranking(*, queue: Queue) -> tuple[bool, str | None]:
    """Work towards an order that has all that had come by the first poll.

    Return whether there is one, and the error of a failed job. Either ends the wait. What comes
    during the wait is left to the next, since live traffic would otherwise make it endless.
    """
    queue.project.lock()
    queue.refresh_from_db(fields=["ranking", "awaited_ids"])
    awaited = queue.awaited_ids or list(latest_ids(queue.project))
    ranked = queue.ranked.latest_ids
    has_awaited = all(done >= due for done, due in zip(ranked, awaited, strict=True))
    is_current = has_awaited or is_ranking_current(queue)

    job = None if is_current else start_ranking_if_due(queue=queue)
    error = job.error if job and job.state == State.FAILED else None
    queue.awaited_ids = [] if is_current or error else awaited
    queue.save(update_fields=["awaited_ids"])
    return is_current, error


def _has_rested(job: RankingJob, pause: timedelta) -> bool:
    if job.state == State.FAILED:
        pause = _PAUSE_AFTER_FAILED_JOB
    return not job.active and job.heartbeat_at <= timezone.now() - pause
