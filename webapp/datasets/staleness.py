"""Notices which proposals need making again, from what has changed since the last look."""

from collections.abc import Collection
from datetime import datetime, timedelta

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

_BATCH_SIZE = 2000
# After this many, the sweep goes on to other projects, and comes back.
_MAX_BATCHES = 10


def mark_stale(*, project: Project, traces: Collection[int]) -> None:
    """Have the proposals remade that these traces bear on, as failures or as passes.

    The sweep finds new labels by itself. Call this, under the project's lock, where labels are
    withdrawn or brought back.
    """
    pks = list(traces)
    sources = failure_sources(project)
    for start in range(0, len(pks), _BATCH_SIZE):
        _mark_batch_stale(project, pks[start : start + _BATCH_SIZE], sources)


def _mark_batch_stale(project: Project, pks: list[int], sources: Collection[str]) -> None:
    whole_labels = Label.objects.filter(trace__in=pks, turn=None, source__in=sources).order_by()
    proposals = {}
    groups_with_pass = set()
    for pk, verdict, group in whole_labels.values_list("trace_id", "verdict", "trace__group"):
        if verdict == Verdict.BAD:
            proposals[pk] = Proposal(project=project, trace_id=pk, group=group)
        elif group:
            groups_with_pass.add(group)
    Proposal.objects.bulk_create(
        proposals.values(),
        update_conflicts=True,
        unique_fields=["trace"],
        update_fields=["group"],
    )

    # Each condition has its own update, so that it is read from its own index.
    conditions = [
        Q(trace__in=pks),
        Q(passing__in=pks),
        Q(project=project, group__in=groups_with_pass),
    ]
    for condition in conditions:
        Proposal.objects.filter(condition).update(stale_at=timezone.now())


def notice_changes(*, project: Project, judge_settings: object) -> None:
    """Mark what new labels, changed traces, deleted passes and new settings have made stale.

    Where nothing has changed, this reads a few index entries, and writes nothing.
    """
    cursor, _ = ProposalCursor.objects.get_or_create(project=project)
    sources = sorted(failure_sources(project))
    tools = sorted(read_only_tools(project))
    settings_digest = digest([sources, tools, judge_settings])
    if cursor.settings != settings_digest:
        _start_again(cursor, settings_digest)

    without_pass = project.proposals.filter(LOST_ITS_PASS)
    if without_pass.exists():
        without_pass.update(stale_at=timezone.now(), was_compared=False, turn=None, reason="")

    for _ in range(_MAX_BATCHES):
        if not _advance_cursor(project, cursor):
            return


@transaction.atomic
def _start_again(cursor: ProposalCursor, settings_digest: str) -> None:
    """Go back to the first label, so that every proposal is remade under the new settings."""
    cursor.project.lock()
    cursor.settings = settings_digest
    cursor.seen_label = 0
    cursor.save()
    # The new settings may be what a failing judge needed.
    failing = cursor.project.proposals.filter(ask_at__isnull=False)
    failing.update(ask_at=timezone.now(), judge_failures=0)


def _advance_cursor(project: Project, cursor: ProposalCursor) -> bool:
    """Look at the next batch of labels and traces, and say whether there were any."""
    labels = _unseen_labels(project, cursor)
    traces = _unseen_traces(project, cursor)
    if not (labels or traces):
        return False

    trace_pks = set()
    for label_pk, trace_pk in labels:
        cursor.seen_label = label_pk
        # A label has no trace until that trace arrives.
        if trace_pk:
            trace_pks.add(trace_pk)
    for changed_at, trace_pk in traces:
        cursor.seen_until = changed_at
        cursor.seen_trace = trace_pk
        trace_pks.add(trace_pk)

    with transaction.atomic():
        project.lock()
        mark_stale(project=project, traces=trace_pks)
        # The cursor is not saved if another sweep has begun again meanwhile, under newer settings.
        ProposalCursor.objects.filter(pk=cursor.pk, settings=cursor.settings).update(
            seen_label=cursor.seen_label,
            seen_until=cursor.seen_until,
            seen_trace=cursor.seen_trace,
        )
    return True


def _unseen_labels(project: Project, cursor: ProposalCursor) -> list[tuple[int, int]]:
    """Return the primary keys of the next labels, each with that of its trace."""
    labels = Label.history.filter(project=project, pk__gt=cursor.seen_label).order_by("pk")
    if not labels.exists():
        return []
    with transaction.atomic():
        # Writers commit out of order, so a label with a lower key may still be on its way.
        project.lock()
        return list(labels.values_list("pk", "trace_id")[:_BATCH_SIZE])


def _unseen_traces(project: Project, cursor: ProposalCursor) -> list[tuple[datetime, int]]:
    """Return when each of the next changed traces changed, with its primary key."""
    # A conversation is left until it is quiet, or a judge would be asked after each of its turns.
    quiet_since = timezone.now() - timedelta(seconds=settings.QUIET_SECONDS)
    changed = project.traces.filter(changed_at__range=(cursor.seen_until, quiet_since))
    after_cursor = Q(changed_at__gt=cursor.seen_until) | Q(pk__gt=cursor.seen_trace)
    unseen = changed.filter(after_cursor).order_by("changed_at", "pk")
    return list(unseen.values_list("changed_at", "pk")[:_BATCH_SIZE])
