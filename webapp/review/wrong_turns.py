"""The queue in which failed conversations wait for their first wrong turn."""

from django.db import transaction

from webapp.datasets.models import Proposal
from webapp.datasets.proposals import current_proposals
from webapp.projects.models import Project
from webapp.review.assignment import unused_queue_name
from webapp.review.models import Priority, Queue
from webapp.review.priorities import pool_of, waiting_traces
from webapp.traces.models import Trace

_NAME = "First wrong turns"


def open_queue_if_needed(*, project: Project) -> None:
    """Make the queue of all failures, once there is one to wait in it."""
    if _has_automatic_queue(project):
        return
    queue = Queue(project=project, priority=Priority.WRONG_TURN, random_percent=0)
    if not waiting_traces(queue, pool_of(queue)):
        return

    with transaction.atomic():
        project.lock()
        # Another request may have made it meanwhile.
        if not _has_automatic_queue(project):
            queue.name = unused_queue_name(project, _NAME)
            queue.save()


def _has_automatic_queue(project: Project) -> bool:
    queues = project.queues.filter(priority=Priority.WRONG_TURN, closed=False)
    return any(queue.is_automatic for queue in queues)


def proposal_for(trace: Trace) -> Proposal | None:
    """Return the trace's proposed first wrong turn, if it has a current one."""
    return current_proposals(trace.project, [trace]).get(trace.pk)


def judge_errors(project: Project) -> tuple[int, str]:
    """Return how many failures the judge is to be asked about again, and one of its errors."""
    failing = project.proposals.filter(ask_at__isnull=False).exclude(judge_error="")
    error = failing.order_by("ask_at").values_list("judge_error", flat=True).first()
    if not error:
        return 0, ""
    return failing.count(), error
