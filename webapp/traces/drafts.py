"""Loads and saves traces by the batch, with their calls, lookups and search terms."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db import transaction

from learning.formats.native import TraceRecord
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.lookups import keys_of
from webapp.traces.models import Call, Lookup, Trace
from webapp.traces.periods import note_times
from webapp.traces.records import call_row, record_of, trace_row
from webapp.traces.search_terms import terms_of


@dataclass(eq=False)
class Draft:
    """A trace as it will be."""

    record: TraceRecord
    stored: TraceRecord | None = None
    pk: int = 0

    @property
    def changed(self) -> bool:
        return self.stored is None or vars(self.record) != vars(self.stored)


def load_drafts(project: Project, pks: Collection[int]) -> list[Draft]:
    """Hold the project's lock from here until they are saved."""
    if not pks:
        return []
    traces = project.traces.filter(pk__in=pks).order_by("pk").prefetch_related("calls")
    return [Draft(record := record_of(trace), record, trace.pk) for trace in traces]


def save_drafts(project: Project, drafts: Collection[Draft]) -> None:
    changed = [draft for draft in drafts if draft.changed]
    if not changed:
        return
    new = [draft for draft in changed if draft.stored is None]
    for draft, pk in zip(new, database.reserve_ids(Trace, len(new)), strict=True):
        draft.pk = pk
    traces = []
    calls = []
    lookups = []
    terms = {}
    times = {}
    for draft in changed:
        row = trace_row(draft.record)
        keys = keys_of(project, draft.record)
        terms[draft.pk] = terms_of(draft.record, row["split"])
        times[draft.pk] = row["timestamp"]
        kept = []
        if draft.stored is None:
            traces.append(row | {"id": draft.pk, "project_id": project.pk})
        else:
            Trace.objects.filter(pk=draft.pk).update(**row)
            kept = [call for call in draft.stored.calls if _is_among(call, draft.record)]
            if len(kept) < len(draft.stored.calls):
                outdated = Call.objects.filter(trace=draft.pk)
                outdated.exclude(turn__in=[call.turn for call in kept]).delete()
            had = keys_of(project, draft.stored)
            if had - keys:
                Lookup.objects.filter(trace=draft.pk, key__in=had - keys).delete()
            keys -= had
        turns = {call.turn for call in kept}
        added = (call for call in draft.record.calls if call.turn not in turns)
        calls += [call_row(call) | {"trace_id": draft.pk} for call in added]
        lookups += [{"key": key, "trace_id": draft.pk} for key in keys]
    database.insert(Trace, traces)
    database.insert(Call, calls)
    database.insert(Lookup, lookups)
    database.index_terms(project.pk, terms)
    note_times(project, times)


def _is_among(call: object, record: TraceRecord) -> bool:
    return any(it is call for it in record.calls) or any(
        vars(it) == vars(call) for it in record.calls
    )


@transaction.atomic
def delete_traces(*, project: Project, pks: Collection[int]) -> None:
    project.lock()
    doomed = project.traces.filter(pk__in=pks).only("pk")
    database.forget_terms([trace.pk for trace in doomed])
    doomed.delete()
