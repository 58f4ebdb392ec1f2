"""Loads as much of a trace as adding a call to its end needs, and saves only what the call adds."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from django.utils import timezone

from learning.formats.native import CallRecord, TraceRecord
from learning.joining.conversations import with_own_details
from learning.joining.exchange import Exchange
from learning.joining.merging import merge_details, merged_tools
from learning.types.conversation import SYSTEM_ROLES
from learning.types.json_values import dump_json
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.claims import claim_traces
from webapp.traces.models import AppendedMessage, Call, Trace
from webapp.traces.records import BLANK_TRACE, call_row, preview
from webapp.traces.search_index import search_index
from webapp.traces.search_terms import terms_of
from webapp.traces.splits import split_of
from webapp.traces.stored_settings import with_call_settings

# These have the same names in a row and in a record.
_DETAILS = ("model", "user_id", "session_id", "group", "tags", "metadata", "warnings", "incomplete")
_COLUMNS = (*_DETAILS, "id", "split", "split_fixed", "first_question", "tools", "request_settings")
# The tools stay text, since comparing them is faster than parsing them.
_PARSED_COLUMNS = ("tags", "metadata", "warnings", "request_settings")


@dataclass(eq=False)
class TraceEnd:
    """A stored trace without its messages and calls, and what has been appended to it."""

    pk: int
    details: TraceRecord
    """A record that has only the fields in `_DETAILS`."""
    stored_details: TraceRecord
    split: str
    split_fixed: bool
    has_question: bool
    tools_json: str
    packed_settings: dict[str, Any] | None
    new_messages: list[dict[str, Any]] = field(default_factory=list)
    new_calls: list[CallRecord] = field(default_factory=list)

    @property
    def changed_details(self) -> list[str]:
        """Return the names of the details that the appended calls have changed."""
        return [
            name
            for name in _DETAILS
            if getattr(self.details, name) != getattr(self.stored_details, name)
        ]

    def can_take(self, exchange: Exchange) -> bool:
        """Say whether the trace's next call leaves its prompt, opening and split as they are."""
        record = exchange.record
        new_roles = {message["role"] for message in _new_messages(record)}
        if not new_roles.isdisjoint(SYSTEM_ROLES) or self._lacks_tools_of(record):
            return False
        if "user" not in new_roles:
            return True
        if not self.has_question:
            return False
        return self.split_fixed or self.split == split_of(record.conversation, record.group)

    def _lacks_tools_of(self, record: TraceRecord) -> bool:
        if dump_json(record.tools).decode() == self.tools_json:
            return False
        stored = self.details.model_copy(update={"tools": json.loads(self.tools_json)})
        return len(merged_tools(stored, [record])) > len(stored.tools)

    def append(self, exchange: Exchange) -> None:
        """Add the trace's next call, which `can_take` has allowed."""
        record = exchange.record
        call = exchange.call
        # The tools are left out, since the trace has them all.
        self.details = merge_details(self.details, [record.model_copy(update={"tools": []})])
        self.details.incomplete |= record.incomplete
        self.new_messages += _new_messages(record)
        self.new_calls.append(with_own_details(exchange, self.details))
        self.packed_settings = with_call_settings(
            self.packed_settings, call.turn, call.request_settings
        )


def _new_messages(record: TraceRecord) -> list[dict[str, Any]]:
    """Return the messages that come after a call's previous turn."""
    start = len(record.messages) - 1
    while record.messages[start - 1]["role"] != "assistant":
        start -= 1
    return record.messages[start:]


def load_trace_ends(project: Project, pks: Collection[int]) -> dict[int, TraceEnd]:
    """Load traces for appending, under the project's lock or in `write_with_claims`."""
    claim_traces(pks)
    columns = ", ".join(f'"{name}"' for name in _COLUMNS)
    pk_list = database.sql_list(pks)
    rows = database.select(
        f"SELECT {columns} FROM {Trace._meta.db_table} WHERE id IN ({pk_list}) AND project_id = %s",
        [project.pk],
    )
    ends = [_trace_end(dict(zip(_COLUMNS, row, strict=True))) for row in rows]
    return {end.pk: end for end in ends}


def _trace_end(row: dict[str, Any]) -> TraceEnd:
    for name in _PARSED_COLUMNS:
        row[name] = json.loads(row[name] or "null")
    row["incomplete"] = bool(row["incomplete"])
    details = BLANK_TRACE.model_copy(update={name: row[name] for name in _DETAILS})
    return TraceEnd(
        pk=row["id"],
        details=details,
        stored_details=details,
        split=row["split"],
        split_fixed=bool(row["split_fixed"]),
        has_question=bool(row["first_question"]),
        tools_json=row["tools"],
        packed_settings=row["request_settings"],
    )


def save_trace_ends(project: Project, ends: list[TraceEnd]) -> None:
    """Save the appended messages and calls, with their search terms."""
    now = timezone.now()
    # Most calls change no detail, and a statement with fewer columns is faster.
    changed_details = {name for end in ends for name in end.changed_details}
    trace_rows = []
    message_rows = []
    call_rows = []
    terms = {}
    for end in ends:
        if not end.new_calls:
            continue
        added = end.details.model_copy(
            update={"messages": end.new_messages, "calls": end.new_calls}
        )
        row = {name: getattr(added, name) for name in changed_details}
        row |= {
            "id": end.pk,
            "request_settings": end.packed_settings,
            "last_reply": preview(added.conversation.messages[-1]),
            "changed_at": now,
        }
        trace_rows.append(row)
        first_position = end.new_calls[-1].turn + 1 - len(end.new_messages)
        for position, message in enumerate(end.new_messages, start=first_position):
            message_rows.append({"trace_id": end.pk, "position": position, "message": message})
        call_rows += [call_row(call) | {"trace_id": end.pk} for call in end.new_calls]
        terms[end.pk] = terms_of(added, end.split)

    database.update(Trace, trace_rows)
    database.insert(AppendedMessage, message_rows)
    database.insert(Call, call_rows)
    search_index().add(project.pk, terms)
