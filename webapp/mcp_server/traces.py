"""The tools that search and read traces."""

from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field

from learning.errors import UserError
from learning.formats.native import Source
from learning.formats.validation import read_as
from learning.types import Message, text_of
from learning.types.json_values import as_text
from webapp.mcp_server.results import (
    PAGE_CHARACTERS,
    NextStart,
    Number,
    Result,
    Shown,
    ToolContext,
    cut,
    next_start,
    one_page,
    project_of,
)
from webapp.mcp_server.visibility import visible_traces
from webapp.traces.filters import TraceFilter
from webapp.traces.lookups import find_trace
from webapp.traces.models import Label, Trace
from webapp.traces.search import matching_pks
from webapp.traces.verdicts import standing_by_trace

_MESSAGE_CHARACTERS = 1500
_LABEL_CHARACTERS = 1000
_DETAILS_CHARACTERS = 2000
_LABELS_PER_TURN = 3
_BAD_POSITIONS_LISTED = 50
_Moment = Annotated[str | None, Field(description="A date, or an ISO 8601 time.")]


class TraceRow(Shown):
    trace_id: str
    timestamp: datetime
    split: str
    model: str
    message_count: int
    verdicts: list[str]
    """Each kind of label that it has, such as "bad (reviewer)"."""
    untrusted_first_question: str
    untrusted_last_reply: str


class TracePage(Result):
    traces: list[TraceRow]
    next_cursor: int | None
    """Null on the last page."""


class LabelView(Shown):
    verdict: str
    source: str
    untrusted_note: str
    untrusted_correction: str


class MessageView(Shown):
    position: int
    role: str
    untrusted_text: str
    """The content, followed by any tool calls."""
    labels: list[LabelView]


class TraceView(Result):
    trace: TraceRow
    untrusted_details: str
    """Its tags, the names of its tools, its scores and its metadata."""
    conversation_labels: list[LabelView]
    """Verdicts on the whole conversation. They do not say which turn was wrong."""
    bad_positions: list[int]
    """The messages that are flagged bad, on any page."""
    messages: list[MessageView]
    next_start: NextStart
    next_offset: int | None = None
    """Where the message goes on, if `offset` was given and the message has not ended."""


def search_traces(
    context: ToolContext,
    query: Annotated[str, Field(description="Words that must all occur in the messages.")] = "",
    label: Literal["good", "bad", "any", "none"] | None = None,
    source: Annotated[Source | None, Field(description="Whose labels count.")] = None,
    since: _Moment = None,
    until: _Moment = None,
    model: str = "",
    candidate: Annotated[str, Field(description="What the gateway served, such as run-2.")] = "",
    tags: list[str] | None = None,
    metadata: Annotated[list[str] | None, Field(description="Each is key=value, or key.")] = None,
    user: str = "",
    session: str = "",
    score: Annotated[str, Field(description="The name of a score that it must have.")] = "",
    score_min: float | None = None,
    score_max: float | None = None,
    limit: Annotated[int, Field(ge=1, le=50)] = 20,
    cursor: Annotated[
        int | None, Field(ge=1, lt=2**63, description="The `next_cursor` of the page before.")
    ] = None,
) -> TracePage:
    """Find conversations that meet all the given conditions, the newest first.

    Each row is a preview: read the conversation with get_trace. Held-out traces never match.
    """
    project = project_of(context)
    conditions = {
        "q": query,
        "label": label,
        "source": source,
        "since": since,
        "until": until,
        "model": model,
        "adapter": candidate,
        "tag": tags or [],
        "metadata": metadata or [],
        "user": user,
        "session": session,
        "score": score,
        "score_min": score_min,
        "score_max": score_max,
    }
    pks = matching_pks(project, read_as(TraceFilter, conditions), below=cursor)

    # Hidden traces go before the page is cut, so that not even a cursor tells of a match.
    found = [(trace.pk, _row(trace)) for trace in islice(visible_traces(project, pks), limit + 1)]
    rows = one_page(row for _, row in found[:limit])
    next_cursor = None
    if len(found) > len(rows):
        next_cursor, _ = found[len(rows) - 1]
    return TracePage(traces=rows, next_cursor=next_cursor)


def get_trace(
    context: ToolContext,
    trace_id: Annotated[str, Field(max_length=200, description="A trace's id, or a call's.")],
    start: Annotated[Number, Field(description="The position of the first message to read.")] = 0,
    offset: Annotated[
        Number | None, Field(description="Read only the message at `start`, from this character.")
    ] = None,
) -> TraceView:
    """Read a page of one conversation's messages, with their labels and corrections.

    Long messages are cut. To read one whole, give its position as `start`, and `offset=0`.
    """
    project = project_of(context)
    named, _ = find_trace(project, trace_id)
    trace = next(visible_traces(project, [named.pk] if named else []), None)
    if trace is None:
        raise UserError("No trace that you may read has this id. Find one with search_traces.")
    count = len(trace.messages)
    if start >= count:
        raise UserError(f"The trace's messages have the positions 0 to {count - 1}.")

    labels = _standing_labels(trace)
    next_offset = None
    if offset is None:
        messages = one_page(_message(trace, position, labels) for position in range(start, count))
    else:
        text = _full_text(trace.messages[start])
        if len(text) > offset + PAGE_CHARACTERS:
            next_offset = offset + PAGE_CHARACTERS
        messages = [_message(trace, start, labels)]
        messages[0].untrusted_text = cut(text[offset:], PAGE_CHARACTERS)

    bad_positions = {
        label.turn for label in labels if label.verdict == "bad" and label.turn is not None
    }
    return TraceView(
        trace=_row(trace),
        untrusted_details=_details(trace),
        conversation_labels=_labels_at(None, labels),
        bad_positions=sorted(bad_positions)[:_BAD_POSITIONS_LISTED],
        messages=messages,
        next_start=next_start(start, len(messages), count),
        next_offset=next_offset,
    )


def _standing_labels(trace: Trace) -> list[Label]:
    """Return the labels that no other overrules, the strongest last."""
    by_pk = {label.pk: label for label in trace.labels.all()}
    standing = standing_by_trace(by_pk.values()).get(trace.pk, [])
    return [by_pk[label.id] for label in standing]


def _row(trace: Trace) -> TraceRow:
    verdicts = {f"{label.verdict} ({label.source})" for label in _standing_labels(trace)}
    return TraceRow(
        trace_id=trace.external_id,
        timestamp=trace.timestamp,
        split=trace.split,
        model=trace.model,
        message_count=len(trace.messages),
        verdicts=sorted(verdicts),
        untrusted_first_question=trace.first_question,
        untrusted_last_reply=trace.last_reply,
    )


def _details(trace: Trace) -> str:
    functions = [tool.get("function", tool) for tool in trace.tools]
    details = {
        "tags": trace.tags,
        "tools": [function.get("name") for function in functions if isinstance(function, dict)],
        "scores": dict(trace.scores.values_list("name", "value")),
        "metadata": trace.metadata,
    }
    return cut(as_text(details), _DETAILS_CHARACTERS)


def _message(trace: Trace, position: int, labels: list[Label]) -> MessageView:
    message = trace.messages[position]
    return MessageView(
        position=position,
        role=message["role"],
        untrusted_text=cut(_full_text(message), _MESSAGE_CHARACTERS),
        labels=_labels_at(position, labels),
    )


def _full_text(message: Message) -> str:
    lines = [text_of(message)]
    content = message.get("content")
    if isinstance(content, list):
        lines += [f"[{part.get('type')}]" for part in content if "text" not in part]
    for call in message.get("tool_calls") or []:
        function = call.get("function")
        if not isinstance(function, dict):
            function = call
        lines.append(f"[calls {function.get('name')}] {as_text(function.get('arguments') or '')}")
    return "\n".join(line for line in lines if line)


def _labels_at(turn: int | None, labels: list[Label]) -> list[LabelView]:
    views = []
    for label in [label for label in labels if label.turn == turn][-_LABELS_PER_TURN:]:
        correction = as_text(label.corrected_call) if label.corrected_call else label.correction
        view = LabelView(
            verdict=label.verdict,
            source=label.source,
            untrusted_note=cut(f"{label.reason} {label.note}".strip(), _LABEL_CHARACTERS),
            untrusted_correction=cut(correction, _LABEL_CHARACTERS),
        )
        views.append(view)
    return views
