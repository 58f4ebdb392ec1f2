"""Notices which proposals need making again, from what has changed since the last look."""

from collections.abc import Collection
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from learning.types import digest
from webapp.datasets.failures import failure_sources
from webapp.datasets.models import LOST_ITS_PASS, Proposal, ProposalCursor
from webapp.environments.models import read_only_tools
from webapp.projects.models import Project
from webapp.traces.models import Label, Verdict

_AT_ONCE = 2000
# Then the sweep goes on to other projects, and comes back.
_MOST_STEPS = 10


def mark_stale(*, project: Project, traces: Collection[int]) -> None:
    """Have the proposals remade that these traces bear on, as failures or as passes.

    The sweep finds new labels by itself. Call this, under the project's lock, where labels are
    withdrawn or brought back.
    """
    keys = list(traces)
    sources = failure_sources(project)
    for start in range(0, len(keys), _AT_ONCE):
        some = keys[start : start + _AT_ONCE]
        whole = Label.objects.filter(trace__in=some, turn=None, source__in=sources).order_by()
        failures = {}
        groups = set()
        for key, verdict, group in whole.values_list("trace_id", "verdict", "trace__group"):
            if verdict == Verdict.BAD:
                failures[key] = Proposal(project=project, trace_id=key, group=group)
            elif group:
                groups.add(group)
        Proposal.objects.bulk_create(
            failures.values(),
            update_conflicts=True,
            unique_fields=["trace"],
            update_fields=["group"],
        )
        # One by one, so that each condition is read from its own index.
        for touched in (
            Q(trace__in=some),
            Q(passing__in=some),
            Q(project=project, group__in=groups),
        ):
            Proposal.objects.filter(touched).update(stale_at=timezone.now())


def notice_changes(*, project: Project, judge_settings: object) -> None:
    """Mark what new labels, changed traces, deleted passes and new settings have made stale.

    Where nothing has changed, this reads a few index entries, and writes nothing.
    """
    cursor, _ = ProposalCursor.objects.get_or_create(project=project)
    current = digest(
        [sorted(failure_sources(project)), sorted(read_only_tools(project)), judge_settings]
    )
    if cursor.settings != current:
        _start_again(cursor, current)
    orphans = project.proposals.filter(LOST_ITS_PASS)
    if orphans.exists():
        orphans.update(stale_at=timezone.now(), was_compared=False, turn=None, reason="")
    for _ in range(_MOST_STEPS):
        if not _step(project, cursor):
            return


@transaction.atomic
def _start_again(cursor: ProposalCursor, current: str) -> None:
    cursor.project.lock()
    cursor.settings = current
    cursor.seen_label = 0
    cursor.save()
    # The new settings may be what a failing judge needed.
    failing = cursor.project.proposals.filter(ask_at__isnull=False)
    failing.update(ask_at=timezone.now(), judge_failures=0)


def _step(project: Project, cursor: ProposalCursor) -> bool:
    """Look at the next labels and traces, and say whether there were any."""
    # Writers hold the project's lock, so its labels are committed in the order of their keys.
    new_labels = Label.history.filter(project=project, pk__gt=cursor.seen_label).order_by("pk")
    labels = list(new_labels.values_list("pk", "trace_id")[:_AT_ONCE])
    # A conversation is left until it is quiet, or a judge would be asked after each of its turns.
    quiet = timezone.now() - timedelta(seconds=settings.QUIET_SECONDS)
    changed = project.traces.filter(changed_at__range=(cursor.seen_until, quiet))
    unseen = changed.filter(Q(changed_at__gt=cursor.seen_until) | Q(pk__gt=cursor.seen_trace))
    traces = list(unseen.order_by("changed_at", "pk").values_list("changed_at", "pk")[:_AT_ONCE])
    if not (labels or traces):
        return False
    with transaction.atomic():
        project.lock()
        mark_stale(project=project, traces={key for _, key in (*labels, *traces) if key})
        if labels:
            cursor.seen_label = labels[-1][0]
        if traces:
            cursor.seen_until = traces[-1][0]
            cursor.seen_trace = traces[-1][1]
        # Not if another sweep has begun again meanwhile, under newer settings.
        ProposalCursor.objects.filter(pk=cursor.pk, settings=cursor.settings).update(
            seen_label=cursor.seen_label, seen_until=cursor.seen_until, seen_trace=cursor.seen_trace
        )
    return True
