"""Stores records that hold a whole conversation, and whose id says which conversation it is."""

from learning.formats.entries import TraceEntry
from learning.formats.native import TraceRecord
from learning.joining.exchange import message_fingerprint
from learning.joining.merging import merge_details, settings_of_duplicates
from webapp.projects.models import Project
from webapp.traces.drafts import TraceDraft, load_drafts, save_drafts
from webapp.traces.lookup_strings import turns_by_external_id
from webapp.traces.lookups import traces_by_id
from webapp.traces.receipts import RecordResult


def store_whole_conversations(
    project: Project, entries: list[TraceEntry]
) -> dict[TraceEntry, RecordResult]:
    """Store each record as a new trace, or extend the trace that has its id."""
    if not entries:
        return {}

    ids = {entry.record.id for entry in entries}
    drafts = load_drafts(project, traces_by_id(project, ids))
    drafts_by_id = {}
    for draft in drafts:
        for external_id in turns_by_external_id(draft.record):
            drafts_by_id[external_id] = draft
    # A trace's own id outranks the same id on another trace's call.
    for draft in drafts:
        drafts_by_id[draft.record.id] = draft

    results = {}
    for entry in entries:
        record = entry.record
        if record.id in drafts_by_id:
            results[entry] = _extend_draft(drafts_by_id[record.id], record)
            continue
        # `Attachments` stores the labels and scores.
        draft = TraceDraft(record.model_copy(update={"labels": [], "scores": {}}))
        drafts.append(draft)
        drafts_by_id[record.id] = draft
        results[entry] = RecordResult("accepted", record.id, draft=draft, adds_information=True)

    save_drafts(project, drafts)
    return results


def _extend_draft(draft: TraceDraft, record: TraceRecord) -> RecordResult:
    before = draft.record
    if not messages_agree(before, record):
        return refuse_contradiction(record)

    draft.record = _extended(before, record)
    adds_messages = len(record.messages) > len(before.messages)
    return RecordResult(
        "accepted" if adds_messages else "duplicate",
        id=record.id,
        draft=draft,
        adds_information=draft.record is not before,
    )


def messages_agree(one: TraceRecord, other: TraceRecord) -> bool:
    """Say whether the shorter conversation is the beginning of the longer."""
    for message, other_message in zip(one.messages, other.messages, strict=False):
        if message != other_message and message_fingerprint(message) != message_fingerprint(
            other_message
        ):
            return False
    return True


def refuse_contradiction(record: TraceRecord) -> RecordResult:
    """Return the refusal of a record whose id belongs to another conversation."""
    error = f"The id {record.id} already names a different conversation."
    return RecordResult("refused", error=error)


def _extended(trace: TraceRecord, record: TraceRecord) -> TraceRecord:
    """Return the trace with what the record adds, or the same object if it adds nothing."""
    calls = {call.turn: call for call in trace.calls}
    for call in record.calls:
        first_call = calls.setdefault(call.turn, call)
        settings = settings_of_duplicates(first_call, call)
        if settings != first_call.request_settings:
            calls[call.turn] = first_call.model_copy(update={"request_settings": settings})

    new_messages = record.messages[len(trace.messages) :]
    fields = {
        "messages": trace.messages + new_messages,
        "calls": [calls[turn] for turn in sorted(calls)],
        "incomplete": trace.incomplete or record.incomplete,
        "split": trace.split,
    }
    extended = merge_details(trace, [record]).model_copy(update=fields)
    if vars(extended) == vars(trace):
        return trace
    return extended
