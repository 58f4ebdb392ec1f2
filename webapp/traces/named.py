"""Stores records whose id says which conversation they are."""

from learning.formats.entries import Found
from learning.formats.native import TraceRecord
from learning.joining.exchange import gist
from learning.joining.merging import settings_of_duplicates, with_details_of
from webapp.projects.models import Project
from webapp.traces.drafts import Draft, load_drafts, save_drafts
from webapp.traces.lookups import names_of, traces_by_id
from webapp.traces.receipts import RecordResult, Status


def store_named(project: Project, entries: list[Found]) -> dict[Found, RecordResult]:
    if not entries:
        return {}
    drafts = load_drafts(project, traces_by_id(project, {entry.record.id for entry in entries}))
    by_name = {name: draft for draft in drafts for name in names_of(draft.record)}
    by_name |= {draft.record.id: draft for draft in drafts}
    outcomes = {}
    for entry in entries:
        record = entry.record
        if (draft := by_name.get(record.id)) is None:
            drafts.append(draft := Draft(record.model_copy(update={"labels": [], "scores": {}})))
            by_name[record.id] = draft
            outcomes[entry] = RecordResult("accepted", record.id, draft=draft, news=True)
        elif agree(draft.record, record):
            before = draft.record
            draft.record = _extended(draft.record, record)
            news = before is not draft.record
            longer = len(record.messages) > len(before.messages)
            status: Status = "accepted" if longer else "duplicate"
            outcomes[entry] = RecordResult(status, record.id, draft=draft, news=news)
        else:
            outcomes[entry] = contradiction(record)
    save_drafts(project, drafts)
    return outcomes


def agree(one: TraceRecord, other: TraceRecord) -> bool:
    pairs = zip(one.messages, other.messages, strict=False)
    return all(ours == theirs or gist(ours) == gist(theirs) for ours, theirs in pairs)


def contradiction(record: TraceRecord) -> RecordResult:
    return RecordResult(
        "refused", error=f"The id {record.id} already names a different conversation."
    )


def _extended(trace: TraceRecord, record: TraceRecord) -> TraceRecord:
    calls = {call.turn: call for call in trace.calls}
    for call in record.calls:
        known = calls.setdefault(call.turn, call)
        if (settings := settings_of_duplicates(known, call)) != known.request_settings:
            calls[call.turn] = known.model_copy(update={"request_settings": settings})
    fields = {
        "messages": trace.messages + record.messages[len(trace.messages) :],
        "calls": [calls[turn] for turn in sorted(calls)],
        "incomplete": trace.incomplete or record.incomplete,
        "split": trace.split,
    }
    extended = with_details_of(trace, [record]).model_copy(update=fields)
    return trace if vars(extended) == vars(trace) else extended
