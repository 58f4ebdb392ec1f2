"""Keeps OpenTelemetry spans and log events until they add up to a model call."""

from collections import defaultdict
from dataclasses import dataclass, field

from learning.errors import RecordError
from learning.formats import otlp
from learning.formats.entries import Entry, FragmentEntry, RawRecord, TraceEntry
from webapp.projects.models import Project
from webapp.traces.originals import NewOriginal, move_originals, store_originals
from webapp.traces.receipts import RecordResult


@dataclass
class AssembledCalls:
    """The calls that a batch's fragments add up to, together with the stored fragments."""

    calls: dict[TraceEntry, list[FragmentEntry]] = field(default_factory=dict)
    """Each call that has new fragments, as far as it is known, with those fragments."""
    without_messages: set[TraceEntry] = field(default_factory=set)
    """Those of the calls whose messages have not arrived."""
    results: dict[Entry, RecordResult] = field(default_factory=dict)
    """What became of each fragment."""


def assemble_calls(project: Project, fragments: list[FragmentEntry]) -> AssembledCalls:
    """Put each call together from its new and its stored fragments. Nothing is stored yet."""
    assembled = AssembledCalls()
    if not fragments:
        return assembled

    raws_by_key = _stored_raws(project, {fragment.key for fragment in fragments})
    new_by_key = defaultdict(list)
    for fragment in fragments:
        raws = raws_by_key[fragment.key]
        if fragment.raw in raws:
            assembled.results[fragment] = RecordResult("duplicate")
        else:
            raws[fragment.raw] = None
            new_by_key[fragment.key].append(fragment)

    for key, new_fragments in new_by_key.items():
        try:
            record, has_messages = otlp.assemble(raws_by_key[key])
        except RecordError as error:
            for fragment in new_fragments:
                assembled.results[fragment] = RecordResult("refused", error=str(error))
            continue
        call = TraceEntry(record, raw=None, should_join=True)
        assembled.calls[call] = new_fragments
        if not has_messages:
            assembled.without_messages.add(call)
    return assembled


def _stored_raws(project: Project, keys: set[str]) -> defaultdict[str, dict[RawRecord, None]]:
    """Return the stored fragments of each call. The inner dict is a set in order of arrival."""
    raws_by_key = defaultdict[str, dict[RawRecord, None]](dict)
    originals = project.originals.filter(fragment=True, key__in=keys)
    for original in sorted(originals, key=lambda original: original.pk):
        raws_by_key[original.key][original.raw] = None
    return raws_by_key


def store_fragments(
    project: Project,
    assembled: AssembledCalls,
    call_results: dict[TraceEntry, RecordResult],
) -> None:
    """Store the new fragments, and add what became of them to `assembled.results`."""
    originals = []
    trace_pks_by_key = {}
    for call, fragments in assembled.calls.items():
        call_result = call_results.get(call, RecordResult("duplicate"))
        # A call is counted once, so its first fragment stands for it.
        first, *others = fragments
        assembled.results[first] = call_result
        for fragment in others:
            assembled.results[fragment] = RecordResult("part")

        draft = call_result.draft
        if draft:
            trace_pks_by_key[first.key] = draft.pk
        for fragment in fragments:
            originals.append(NewOriginal(fragment.raw, first.key, draft, is_fragment=True))

    if trace_pks_by_key:
        stored = project.originals.filter(fragment=True, key__in=trace_pks_by_key)
        move_originals({row: trace_pks_by_key[row.key] for row in stored.only("trace", "key")})
    store_originals(project, originals)
