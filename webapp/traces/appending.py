"""Appends a call to the stored trace that it continues, without loading that trace's history.

This is a short cut for an agent's next call, and gives what `joining` would give. It takes a call
only if the lookups show one trace that ends just before it, and nothing else that it could belong
with. The order of arrival does not matter, so those calls are stored ahead of the batch's others.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

from learning.formats.entries import Entry, TraceEntry
from learning.joining.exchange import Exchange
from webapp.projects.models import Project
from webapp.traces import database, lookups
from webapp.traces.claim_names import names_of_lookups
from webapp.traces.claims import claim
from webapp.traces.drafts import TraceDraft, load_drafts
from webapp.traces.labels import has_early_labels
from webapp.traces.lookup_strings import ids_in, scope_of
from webapp.traces.models import Call, Lookup, Trace
from webapp.traces.receipts import RecordResult
from webapp.traces.span_contexts import inherit_user_and_session
from webapp.traces.trace_ends import load_trace_ends, save_trace_ends

# A trace's second call also changes its first, on which it notes that call's own details.
_MIN_TURNS = 3
# It is enough to know whether a lookup string names one trace or several.
_TRACES_PER_STRING = 2


@dataclass(frozen=True)
class _Strings:
    """The lookup strings that concern one new call."""

    previous_end: str
    previous_call: str
    """What `previous_end` becomes, once the trace has been continued."""
    call_before_previous: str
    end: str
    ids: list[str]
    threads: list[str]
    """The call's thread, if it has one."""
    later_calls: list[str]
    """The strings of the traces that continue the call."""

    @classmethod
    def of(cls, exchange: Exchange) -> "_Strings":
        call = exchange.call
        scope = scope_of(exchange.record)
        before_previous, previous, own = exchange.prefix_hashes[-_MIN_TURNS:]
        later_calls = [f"gap {own} {scope}"]
        if call.id:
            later_calls.append(f"after {call.id}")
        return cls(
            previous_end=f"end {previous} {scope}",
            previous_call=f"call {previous} {scope}",
            call_before_previous=f"call {before_previous} {scope}",
            end=f"end {own} {scope}",
            ids=[f"id {external_id}" for external_id in ids_in(call)],
            threads=[f"thread {call.thread}"] if call.thread else [],
            later_calls=later_calls,
        )

    @property
    def to_look_up(self) -> list[str]:
        earlier_calls = [self.previous_end, self.call_before_previous]
        return earlier_calls + self.ids + self.threads + self.later_calls


LaterCalls = dict[TraceEntry, Exchange]
"""The calls that hold their own history, each with its hashes."""


def hash_later_calls(entries: list[Entry]) -> LaterCalls:
    """Hash the calls that `append_calls` may take. This needs no database, and so no lock."""
    later_calls = {}
    for entry in entries:
        # Joining meets a record's fault again, and then refuses that record alone.
        with suppress(Exception):
            if isinstance(entry, TraceEntry) and _is_plain_later_call(entry):
                later_calls[entry] = Exchange.of(entry.record)
    return later_calls


def append_calls(
    project: Project, entries: list[TraceEntry], later_calls: LaterCalls
) -> dict[TraceEntry, RecordResult]:
    """Store those of the calls that simply continue a stored trace, and return their results."""
    candidates = _candidates(entries, later_calls)
    if not candidates:
        return {}
    inherit_user_and_session(project, list(candidates))

    strings = {exchange: _Strings.of(exchange) for exchange in candidates}
    claim(
        name
        for exchange, own in strings.items()
        for name in names_of_lookups(own.to_look_up, exchange.record)
    )
    index = _LookupIndex(project, list(strings.values()))
    pks = {pk for own in strings.values() for pk in index.traces_with(own.previous_end)}
    if not pks:
        return {}
    ends = load_trace_ends(project, pks)
    taken_ids = _ids_of_traces(project, list(candidates))
    spans = _SpansInUse(pks & index.traces_in_threads)

    results = {}
    for exchange in sorted(candidates, key=lambda exchange: len(exchange.prefix_hashes)):
        end = ends.get(index.only_trace_for(strings[exchange]) or 0)
        if end is None or taken_ids & ids_in(exchange.call) or spans.has(exchange):
            continue
        if not end.can_take(exchange):
            continue
        end.append(exchange)
        index.append(end.pk, strings[exchange])
        spans.add(exchange)
        # The call holds the whole conversation so far, which is all that its original needs.
        draft = TraceDraft(exchange.record, pk=end.pk)
        results[candidates[exchange]] = RecordResult(
            "accepted", id=exchange.call.key, draft=draft, adds_information=True
        )

    if results:
        save_trace_ends(project, list(ends.values()))
        index.save()
        results |= _labelled_results(project, results)
    return results


def _labelled_results(
    project: Project, results: dict[TraceEntry, RecordResult]
) -> dict[TraceEntry, RecordResult]:
    """Return the results of the calls that bring a label or have one waiting, with whole traces.

    A label takes its prompt version from the trace's tools, and its live test from its turn's call.
    """
    ids = {entry: ids_in(entry.record.calls[0]) for entry in results}
    targets: set[str] = set()
    if has_early_labels(project):
        early_labels = project.labels.filter(trace=None, target__in=set().union(*ids.values()))
        targets.update(early_labels.values_list("target", flat=True))

    pks = {
        entry: result.draft.pk
        for entry, result in results.items()
        if result.draft and (entry.record.labels or targets & ids[entry])
    }
    if not pks:
        return {}
    drafts = {draft.pk: draft for draft in load_drafts(project, set(pks.values()))}
    return {entry: replace(results[entry], draft=drafts[pk]) for entry, pk in pks.items()}


def _candidates(entries: list[TraceEntry], later_calls: LaterCalls) -> dict[Exchange, TraceEntry]:
    """Return the later calls that share no id with another call of the batch."""
    plain_entries = [entry for entry in entries if entry in later_calls]
    if not plain_entries:
        return {}

    id_counts = Counter[str]()
    for entry in entries:
        id_counts.update(ids_in(entry.record.calls[0]))
    candidates = {}
    for entry in plain_entries:
        ids = ids_in(entry.record.calls[0])
        if all(id_counts[external_id] == 1 for external_id in ids):
            # Storing changes the exchange, and may be undone and tried again.
            candidates[replace(later_calls[entry])] = entry
    return candidates


def _is_plain_later_call(entry: TraceEntry) -> bool:
    # A row is remembered with its trace, which is known only once the whole batch is joined.
    if entry.row or not entry.should_join:
        return False
    record = entry.record
    call = record.calls[0]
    if call.follows or call.start or call.aliases or not call.key or call.key != record.id:
        return False
    if record.split or record.request_settings_history or len(record.calls) > 1:
        return False
    turns = record.conversation.turns
    return len(turns) >= _MIN_TURNS and turns[-1] == call.turn == len(record.messages) - 1


def _ids_of_traces(project: Project, exchanges: list[Exchange]) -> set[str]:
    """Return those of the calls' ids that are a trace's own, which has no lookup."""
    ids = set()
    for exchange in exchanges:
        ids |= ids_in(exchange.call)
    placeholders = ", ".join(["%s"] * len(ids))
    rows = database.select(
        f"SELECT external_id FROM {Trace._meta.db_table} "
        f"WHERE project_id = %s AND external_id IN ({placeholders})",
        [project.pk, *ids],
    )
    return {external_id for (external_id,) in rows}


class _LookupIndex:
    """The lookups that concern a batch's calls, as they are after the calls appended so far."""

    def __init__(self, project: Project, strings: list[_Strings]) -> None:
        self._project = project
        wanted = [string for own in strings for string in own.to_look_up]
        stored = lookups.traces_by_string(project, wanted, _TRACES_PER_STRING)
        self._pks = defaultdict(list, stored)
        self._added: set[tuple[str, int]] = set()
        self._removed: set[tuple[str, int]] = set()

        self.traces_in_threads: set[int] = set()
        """The stored traces that have a call in the thread of one of the batch's calls."""
        for own in strings:
            for thread in own.threads:
                self.traces_in_threads.update(self._pks[thread])

    def traces_with(self, string: str) -> list[int]:
        return self._pks[string]

    def only_trace_for(self, strings: _Strings) -> int | None:
        """Return the trace that a call continues, unless the call may concern another as well."""
        ending_before = self._pks[strings.previous_end]
        if len(ending_before) != 1:
            return None
        [pk] = ending_before
        if pk not in self._pks[strings.call_before_previous]:
            return None
        if any(self._pks[string] for string in strings.ids + strings.later_calls):
            return None
        if any(self._pks[thread] not in ([], [pk]) for thread in strings.threads):
            return None
        return pk

    def append(self, pk: int, strings: _Strings) -> None:
        """Change a trace's lookups for the call that now ends it."""
        self._pks[strings.previous_end].remove(pk)
        self._removed.add((strings.previous_end, pk))
        for string in (strings.previous_call, strings.end, *strings.ids, *strings.threads):
            if pk not in self._pks[string]:
                self._pks[string].append(pk)
                self._added.add((string, pk))

    def save(self) -> None:
        project = self._project
        # Only one trace has each of these keys, so one statement deletes just the right pairs.
        # "+ 0" keeps the planner from reading all of the traces' lookups.
        keys = database.sql_list(lookups.lookup_key(project, string) for string, _ in self._removed)
        pks = database.sql_list(pk for _, pk in self._removed)
        database.execute(
            f"DELETE FROM {Lookup._meta.db_table} WHERE key IN ({keys}) AND trace_id + 0 IN ({pks})"
        )
        rows = [
            {"key": lookups.lookup_key(project, string), "trace_id": pk}
            for string, pk in self._added - self._removed
        ]
        database.insert(Lookup, rows)


class _SpansInUse:
    """The spans of some traces' calls, by which a new report may be a duplicate of one of them."""

    def __init__(self, trace_pks: set[int]) -> None:
        self._spans: set[tuple[str, str]] = set()
        # The gateway knows only the span that called it, which may be reported later.
        self._calling_spans: set[tuple[str, str]] = set()
        if trace_pks:
            calls = Call.objects.filter(trace__in=trace_pks).order_by()
            for thread, span, parent_span in calls.values_list("thread", "span", "parent_span"):
                self._add(thread, span, parent_span)

    def has(self, exchange: Exchange) -> bool:
        call = exchange.call
        if not call.span:
            return (call.thread, call.parent_span) in self._spans
        own_span = (call.thread, call.span)
        return own_span in self._spans or own_span in self._calling_spans

    def add(self, exchange: Exchange) -> None:
        call = exchange.call
        self._add(call.thread, call.span, call.parent_span)

    def _add(self, thread: str, span: str, parent_span: str) -> None:
        if span:
            self._spans.add((thread, span))
        else:
            self._calling_spans.add((thread, parent_span))
