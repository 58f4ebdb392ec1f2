"""The state of queues, workers and jobs, for the page, the metrics and the doctor."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db.models import Count, Min, QuerySet
from django.utils import timezone

from webapp.core.jobs import State, job_kinds
from webapp.core.queues import JobQueue
from webapp.operations.models import Process

SCHEDULER = "scheduler"
PULSE_SECONDS = 5
_DEAD_AFTER = timedelta(seconds=6 * PULSE_SECONDS)


@dataclass
class QueueStatus:
    name: str
    workers: list[str] = field(default_factory=list)
    queued: int = 0
    running: int = 0
    failed: int = 0
    oldest_seconds: float = 0


def note_alive(name: str, queues: list[str]) -> None:
    Process.objects.update_or_create(
        name=name, defaults={"queues": queues, "seen_at": timezone.now()}
    )


def living() -> QuerySet[Process]:
    """Return the workers and the scheduler that have been heard from lately."""
    return Process.objects.filter(seen_at__gt=timezone.now() - _DEAD_AFTER).order_by("name")


def scheduler_runs() -> bool:
    return living().filter(name=SCHEDULER).exists()


def queues() -> list[QueueStatus]:
    statuses = {queue.value: QueueStatus(queue.value) for queue in JobQueue}
    now = timezone.now()
    for process in living():
        for name in statuses.keys() & process.queues:
            statuses[name].workers.append(process.name)

    for kind in job_kinds().values():
        queue = statuses[kind.queue]
        jobs: QuerySet[Any] = kind._default_manager.order_by()
        waiting = jobs.filter(state=State.QUEUED, **kind.claimable)
        totals = waiting.aggregate(count=Count("pk"), since=Min("created_at"))
        queue.queued += totals["count"]
        waited = (now - (totals["since"] or now)).total_seconds()
        queue.oldest_seconds = max(queue.oldest_seconds, waited)
        queue.running += jobs.filter(state=State.RUNNING).count()
        queue.failed += jobs.filter(state=State.FAILED).count()
    return list(statuses.values())
