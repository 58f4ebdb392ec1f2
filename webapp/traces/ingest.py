"""Stores traces. A record is stored whole or refused, and never costs its neighbours."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.utils import timezone

from learning.conversation import Conversation, Message, digest, essence
from learning.errors import UserError
from learning.formats.json_records import RecordError
from learning.formats.native import TraceRecord, read_trace
from webapp.projects.errors import Conflict, Forbidden
from webapp.projects.models import Project
from webapp.traces.labels import add_label, attach_early_labels
from webapp.traces.models import Call, Source, Trace
from webapp.traces.search import find, search_text
from webapp.traces.splits import split_of

_AS_SENT = {"tools", "model", "session_id", "user_id", "group", "tags", "metadata", "warnings"}


@dataclass
class Receipt:
    accepted: int = 0
    duplicates: int = 0
    rejected: list[dict[str, Any]] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)


@transaction.atomic
def ingest(*, project: Project, records: Iterable[Any], trusted: bool, start: int = 0) -> Receipt:
    """Only a `trusted` sender may set a split, or bring labels that are not end users'."""
    project.lock()
    receipt = Receipt()
    for index, raw in enumerate(records, start):
        try:
            record = read_trace(raw)
            record.split = record.split if trusted else None
            with transaction.atomic():
                trace, changed = _store(project, record)
                for label in record.labels:
                    check_source(label.source, trusted=trusted)
                    add_label(trace=trace, record=label)
        except (RecordError, UserError) as error:
            receipt.rejected.append({"index": index, "error": str(error)})
        else:
            receipt.accepted += changed
            receipt.duplicates += not changed
            receipt.ids.append(record.id)
    return receipt


def check_source(source: str, *, trusted: bool) -> None:
    if source != Source.USER and not trusted:
        raise Forbidden(f"The source {source} needs a key with the scope admin.")


@transaction.atomic
def record_call(*, project: Project, record: TraceRecord, call: Call) -> None:
    """Store a gateway call, as a new trace or as the next turn of the one that it continues."""
    project.lock()
    messages = record.typed_messages
    earlier = Conversation(messages).turns[:-1]
    trace = None
    if earlier:
        beginning = _fingerprint(messages[: earlier[-1] + 1], record.user_id, record.session_id)
        trace = project.traces.filter(fingerprint=beginning).order_by("pk").first()
    if trace:
        _extend(trace, record)
    call.trace, call.turn = trace or _create(project, record), len(messages) - 1
    call.save()


def _store(project: Project, record: TraceRecord) -> tuple[Trace, bool]:
    trace, _ = find(project, record.id)
    if trace is None:
        trace = _create(project, record)
        attach_early_labels(trace)
        return trace, True
    shared = min(len(trace.messages), len(record.messages))
    if essence(trace.messages[:shared]) != essence(record.typed_messages[:shared]):
        raise Conflict(f"The id {record.id} already names a different conversation.")
    _extend(trace, record)
    return trace, len(record.messages) > shared


def _create(project: Project, record: TraceRecord) -> Trace:
    conversation = Conversation(record.typed_messages, record.tools)
    trace = Trace(
        project=project,
        external_id=record.id,
        timestamp=record.timestamp or timezone.now(),
        split=record.split or "",
        split_fixed=record.split is not None,
        policy_version=conversation.policy_version,
        **{name: getattr(record, name) for name in _AS_SENT},
    )
    _save_with(trace, record.typed_messages)
    return trace


def _extend(trace: Trace, record: TraceRecord) -> None:
    """Add what is new. Where the two disagree, the first wins."""
    trace.metadata = record.metadata | trace.metadata
    for name in ("tags", "warnings", "tools"):
        kept = getattr(trace, name)
        kept += [item for item in getattr(record, name) if item not in kept]
    for name in ("model", "session_id", "user_id", "group"):
        setattr(trace, name, getattr(trace, name) or getattr(record, name))
    _save_with(trace, trace.messages + record.messages[len(trace.messages) :])


def _save_with(trace: Trace, messages: list[Message]) -> None:
    trace.messages, trace.search_text = messages, search_text(messages)
    trace.fingerprint = _fingerprint(messages, trace.user_id, trace.session_id)
    if not trace.split_fixed:
        trace.split = split_of(trace.conversation, trace.group)
    trace.save()


def _fingerprint(messages: list[Message], user_id: str, session_id: str) -> str:
    # Clients often leave out a reply's other fields, such as its reasoning, when they echo it.
    said = [[m["role"], m.get("content") or "", m.get("tool_calls") or []] for m in messages]
    return digest([said, user_id, session_id])
