"""Loads and saves traces by the batch, with their calls, lookups and search terms."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from django.db import transaction

from learning.formats.native import CallRecord, TraceRecord
from learning.types.json_values import dump_json
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.claim_names import names_of_lookups
from webapp.traces.claims import claim, claim_traces
from webapp.traces.lookup_strings import strings_of
from webapp.traces.lookups import lookup_key
from webapp.traces.models import AppendedMessage, Call, Lookup, Trace
from webapp.traces.periods import record_timestamps
from webapp.traces.records import call_row, record_of, trace_row
from webapp.traces.search_index import search_index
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


@dataclass(frozen=True)
class _LookupChange:
    """The lookup strings that a trace gains and loses when its draft is saved."""

    added: set[str]
    removed: set[str]

    @classmethod
    def of(cls, draft: TraceDraft) -> "_LookupChange":
        strings = strings_of(draft.record)
        stored_strings = strings_of(draft.stored) if draft.stored else set()
        return cls(added=strings - stored_strings, removed=stored_strings - strings)

    def names(self, draft: TraceDraft) -> Iterator[str]:
        """Yield the names of all that other writers would find changed."""
        yield from names_of_lookups(self.added, draft.record)
        # A trace's own id has no lookup.
        if draft.stored is None:
            yield f"id {draft.record.id}"
            return
        yield from names_of_lookups(self.removed, draft.stored)
        if draft.record.id != draft.stored.id:
            yield f"id {draft.record.id}"
            yield f"id {draft.stored.id}"


def load_drafts(project: Project, pks: Collection[int]) -> list[TraceDraft]:
    """Load traces for changing, under the project's lock or in `write_with_claims`."""
    if not pks:
        return []
    claim_traces(pks)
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

    lookup_changes = {draft: _LookupChange.of(draft) for draft in changed_drafts}
    claim(name for draft, change in lookup_changes.items() for name in change.names(draft))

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
        change = lookup_changes[draft]
        if draft.stored is None:
            row["id"] = pk
            row["project_id"] = project.pk
            trace_rows.append(row)
        else:
            # PostgreSQL would keep a second copy of the tools until its next vacuum.
            if dump_json(draft.record.tools) == dump_json(draft.stored.tools):
                del row["tools"]
            Trace.objects.filter(pk=pk).update(**row)
            new_calls = _delete_outdated_calls(pk, draft.stored.calls, new_calls)
            _delete_lookups(project, pk, change.removed)

        for call in new_calls:
            call_rows.append(call_row(call) | {"trace_id": pk})
        for string in change.added:
            lookup_rows.append({"key": lookup_key(project, string), "trace_id": pk})

    if rewritten_pks := [draft.pk for draft in changed_drafts if draft.stored]:
        AppendedMessage.objects.filter(trace__in=rewritten_pks).delete()
    database.insert(Trace, trace_rows)
    database.insert(Call, call_rows)
    database.insert(Lookup, lookup_rows)
    search_index().replace(project.pk, terms)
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


def _delete_lookups(project: Project, trace_pk: int, strings: set[str]) -> None:
    if strings:
        keys = [lookup_key(project, string) for string in strings]
        Lookup.objects.filter(trace=trace_pk, key__in=keys).delete()


def delete_drafts(project: Project, drafts: Collection[TraceDraft]) -> None:
    """Delete loaded traces, whose calls have gone to others."""
    for draft in drafts:
        if draft.stored:
            strings = {f"id {draft.stored.id}", *strings_of(draft.stored)}
            claim(names_of_lookups(strings, draft.stored))
    _delete(project, [draft.pk for draft in drafts])


@transaction.atomic
def delete_traces(*, project: Project, pks: Collection[int]) -> None:
    """Delete traces, with their search terms and all that refers to them."""
    project.lock()
    _delete(project, pks)


def _delete(project: Project, pks: Collection[int]) -> None:
    traces = project.traces.filter(pk__in=pks).only("pk", "project")
    search_index().delete([trace.pk for trace in traces])
    traces.delete()
