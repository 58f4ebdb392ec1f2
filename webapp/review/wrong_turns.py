"""The queue in which failed conversations wait for their first wrong turn."""

from itertools import count

from django.db import transaction

from webapp.datasets.models import Proposal
from webapp.datasets.proposals import current_proposals
from webapp.projects.models import Project
from webapp.review.models import Priority, Queue
from webapp.review.priorities import pool_of, waiting
from webapp.traces.models import Trace

_NAME = "First wrong turns"


def open_queue_if_needed(*, project: Project) -> None:
    """Make the queue of all failures, once there is one to wait in it."""
    existing = project.queues.filter(priority=Priority.WRONG_TURN, closed=False)
    if any(queue.is_automatic for queue in existing.all()):
        return
    queue = Queue(project=project, priority=Priority.WRONG_TURN, random_percent=0)
    if not waiting(queue, pool_of(queue)):
        return
    with transaction.atomic():
        project.lock()
        if not any(other.is_automatic for other in existing.all()):
            taken = set(project.queues.filter(closed=False).values_list("name", flat=True))
            names = (_NAME if number == 1 else f"{_NAME} {number}" for number in count(1))
            queue.name = next(name for name in names if name not in taken)
            queue.save()


def proposal_for(trace: Trace) -> Proposal | None:
    return current_proposals(trace.project, [trace]).get(trace.pk)


def judge_errors(project: Project) -> tuple[int, str]:
    """Return how many failures the judge is to be asked about again, and one of its errors."""
    failing = project.proposals.filter(ask_at__isnull=False).exclude(judge_error="")
    first = failing.order_by("ask_at").values_list("judge_error", flat=True).first()
    return (failing.count(), first) if first else (0, "")
