"""Carries out an erasure. Each step can be repeated, so a killed job only goes on."""

from collections.abc import Collection
from itertools import islice

from django.db import transaction
from django.db.models import Q, QuerySet

from webapp.core.jobs import State
from webapp.datasets.leakage import task_ids_in
from webapp.gateway.recorder import store_spooled
from webapp.privacy import copies
from webapp.privacy.models import Erasure
from webapp.privacy.other_records import remove_older_records, remove_records_of_user
from webapp.privacy.training_data import (
    cancel_affected_runs,
    note_affected_adapters,
    training_data_by_candidate,
)
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.drafts import delete_traces
from webapp.traces.lookups import turns_by_external_id
from webapp.traces.models import Trace
from webapp.traces.records import record_of

_BATCH_SIZE = 200


def sessions_of(project: Project, ids: Collection[str]) -> set[str]:
    """Return the user's sessions, but not one that others share, such as a constant default."""
    own = project.traces.filter(user_id__in=ids).exclude(session_id="").values("session_id")
    others = project.traces.filter(session_id__in=own).exclude(user_id__in=[*ids, ""])
    shared = set(others.values_list("session_id", flat=True).distinct())
    return set(own.values_list("session_id", flat=True)) - shared


def traces_of(project: Project, ids: Collection[str], sessions: Collection[str]) -> QuerySet[Trace]:
    return project.traces.filter(Q(user_id__in=ids) | Q(user_id="", session_id__in=sessions))


def run_erasure(job: Erasure) -> None:
    """Delete the job's traces a batch at a time, and then all else that was made from them."""
    project = job.project
    trained_on: dict[str, set[str]] = {}
    if job.before:
        traces = project.traces.filter(Q(timestamp__lt=job.before) | Q(changed_at__lt=job.before))
    else:
        traces = _traces_of_user(job)
        trained_on = training_data_by_candidate(project)
        # The user's traces may be gone already, so adapters are also found by the user's key.
        user_keys = {project.user_key(user_id) for user_id in job.subject["ids"]}
        note_affected_adapters(job, user_keys, trained_on)

    copy_index = copies.CopyIndex(project)
    erased_ids: set[str] = set()
    remaining = iter(list(traces.values_list("pk", flat=True)))
    while batch := list(islice(remaining, _BATCH_SIZE)):
        with transaction.atomic():
            erased_ids |= _erase_batch(job, batch, copy_index, trained_on)
            is_held = job.update_if_held(
                traces=job.traces,
                checks=job.checks,
                adapters=job.adapters,
                cancelled_run=job.cancelled_run,
            )
            if not is_held:
                transaction.set_rollback(True)
                return
    _finish(job, erased_ids)


def _traces_of_user(job: Erasure) -> QuerySet[Trace]:
    store_spooled()
    ids = job.subject["ids"]
    # The sessions are saved, since a second attempt could not find them from deleted traces.
    job.subject.setdefault("sessions", sorted(sessions_of(job.project, ids)))
    job.update_if_held(subject=job.subject)
    return traces_of(job.project, ids, job.subject["sessions"])


def _erase_batch(
    job: Erasure, pks: list[int], copy_index: copies.CopyIndex, trained_on: dict[str, set[str]]
) -> set[str]:
    """Delete these traces with the copies of their text, and return every id that they had."""
    project = job.project
    project.lock()
    traces = list(project.traces.filter(pk__in=pks).prefetch_related("calls"))
    trace_ids: set[str] = set()
    for trace in traces:
        trace_ids.update(turns_by_external_id(record_of(trace)))

    if not job.before:
        task_ids = task_ids_in(project, traces)
        note_affected_adapters(job, task_ids, trained_on)
        cancel_affected_runs(job, task_ids)
    job.checks += copy_index.remove(trace_ids)
    delete_traces(project=project, pks=pks)
    job.traces += len(traces)
    return trace_ids


@transaction.atomic
def _finish(job: Erasure, erased_ids: set[str]) -> None:
    project = job.project
    project.lock()
    if job.before:
        remove_older_records(project, job.before)
    else:
        remove_records_of_user(project, job.subject["ids"], job.subject["sessions"])
    if job.traces:
        # More copies may have been made while the traces were being deleted.
        job.checks += copies.CopyIndex(project).remove(erased_ids)
        copies.blank_probe_examples(project)
        project.rollout_groups.filter(trace_id="").delete()
        # These replay tool results from any conversation.
        for jobs in (project.fidelity_checks, project.playground_episodes):
            jobs.all().delete()
    if not job.end(State.DONE, subject={}, checks=job.checks, adapters=job.adapters):
        transaction.set_rollback(True)
    elif job.before and job.traces:
        audit(project, job.author, "traces.expire", traces=job.traces, checks=job.checks)
