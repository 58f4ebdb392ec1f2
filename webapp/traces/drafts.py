"""Loads and saves traces by the batch, with their calls, lookups and search terms."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db import transaction

from learning.formats.native import CallRecord, TraceRecord
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.lookups import lookup_keys
from webapp.traces.models import Call, Lookup, Trace
from webapp.traces.periods import record_timestamps
from webapp.traces.records import call_row, record_of, trace_row
from webapp.traces.search_terms import terms_of


@dataclass(eq=False)
class TraceDraft:
    """A trace that is being made or changed in memory."""

    record: TraceRecord
    """The trace as it will be saved."""
    stored: TraceRecord | None = None
    """The trace as it is in the database, or None for a new one."""
    pk: int = 0

    @property
    def changed(self) -> bool:
        return self.stored is None or vars(self.record) != vars(self.stored)


def load_drafts(project: Project, pks: Collection[int]) -> list[TraceDraft]:
    """Load traces for changing. Hold the project's lock from here until they are saved."""
    if not pks:
        return []
    traces = project.traces.filter(pk__in=pks).order_by("pk")
    drafts = []
    for trace in traces.prefetch_related("calls"):
        record = record_of(trace)
        drafts.append(TraceDraft(record, stored=record, pk=trace.pk))
    return drafts


def save_drafts(project: Project, drafts: Collection[TraceDraft]) -> None:
    """Save the drafts that are new or changed, and give each new one its primary key."""
    changed_drafts = [draft for draft in drafts if draft.changed]
    if not changed_drafts:
        return

    new_drafts = [draft for draft in changed_drafts if draft.stored is None]
    new_pks = database.reserve_ids(Trace, len(new_drafts))
    for draft, pk in zip(new_drafts, new_pks, strict=True):
        draft.pk = pk

    trace_rows = []
    call_rows = []
    lookup_rows = []
    terms = {}
    timestamps = {}
    for draft in changed_drafts:
        pk = draft.pk
        row = trace_row(draft.record)
        terms[pk] = terms_of(draft.record, row["split"])
        timestamps[pk] = row["timestamp"]

        new_calls = draft.record.calls
        new_keys = lookup_keys(project, draft.record)
        if draft.stored is None:
            row["id"] = pk
            row["project_id"] = project.pk
            trace_rows.append(row)
        else:
            Trace.objects.filter(pk=pk).update(**row)
            new_calls = _delete_outdated_calls(pk, draft.stored.calls, new_calls)
            stored_keys = lookup_keys(project, draft.stored)
            new_keys = _delete_outdated_lookups(pk, stored_keys, new_keys)

        for call in new_calls:
            call_rows.append(call_row(call) | {"trace_id": pk})
        for key in new_keys:
            lookup_rows.append({"key": key, "trace_id": pk})

    database.insert(Trace, trace_rows)
    database.insert(Call, call_rows)
    database.insert(Lookup, lookup_rows)
    database.index_terms(project.pk, terms)
    record_timestamps(project, timestamps)


def _delete_outdated_calls(
    trace_pk: int,
    stored_calls: list[CallRecord],
    calls: list[CallRecord],
) -> list[CallRecord]:
    """Delete the stored calls that are not among `calls`, and return those left to insert."""
    unchanged_turns = {call.turn for call in stored_calls if _is_among(call, calls)}
    if len(unchanged_turns) < len(stored_calls):
        Call.objects.filter(trace=trace_pk).exclude(turn__in=unchanged_turns).delete()
    return [call for call in calls if call.turn not in unchanged_turns]


def _is_among(call: CallRecord, calls: list[CallRecord]) -> bool:
    # An unchanged call is usually the same object, which is much faster to see.
    if any(other is call for other in calls):
        return True
    return any(vars(other) == vars(call) for other in calls)


def _delete_outdated_lookups(trace_pk: int, stored_keys: set[int], keys: set[int]) -> set[int]:
    """Delete the stored lookups that are not among `keys`, and return the keys left to insert."""
    outdated_keys = stored_keys - keys
    if outdated_keys:
        Lookup.objects.filter(trace=trace_pk, key__in=outdated_keys).delete()
    return keys - stored_keys


@transaction.atomic
def delete_traces(*, project: Project, pks: Collection[int]) -> None:
    """Delete traces, with their search terms and all that refers to them."""
    project.lock()
    traces = project.traces.filter(pk__in=pks).only("pk", "project")
    database.delete_terms([trace.pk for trace in traces])
    traces.delete()
