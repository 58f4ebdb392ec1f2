"""Writes a trace as a row of CSV, which can be reviewed in a spreadsheet and imported again."""

import json
from collections.abc import Iterable

from learning.formats.table import csv_line
from learning.types import Message, text_of
from webapp.traces.models import Trace
from webapp.traces.verdicts import as_label

# Without this, Excel does not read UTF-8.
_BYTE_ORDER_MARK = "\ufeff"
_CSV_COLUMNS = (
    "id",
    "timestamp",
    "model",
    "user_id",
    "session_id",
    "group",
    "tags",
    "input",
    "output",
    "verdict",
    "label_source",
    "turn",
    "note",
    "correction",
    "metadata",
    "messages",
)
CSV_HEADER = _BYTE_ORDER_MARK + csv_line(_CSV_COLUMNS)


def csv_lines(trace: Trace) -> Iterable[str]:
    """Return one row, which shows the label with the most authority and the turn that it names."""
    conversation = trace.conversation
    label = max(trace.labels.all(), key=lambda row: as_label(row).authority, default=None)
    turn = conversation.turns[-1]
    label_cells: list[object] = [None, None, None, None, None]
    if label:
        label_cells = [label.verdict, label.source, label.turn, label.note, label.correction]
        if label.turn in conversation.turns:
            turn = label.turn

    cells = [
        trace.external_id,
        trace.timestamp.isoformat(),
        trace.model,
        trace.user_id,
        trace.session_id,
        trace.group,
        _json_cell(trace.tags),
        _last_user_text(conversation.messages[:turn]),
        text_of(conversation.messages[turn]),
        *label_cells,
        _json_cell(trace.metadata),
        _json_cell(trace.messages),
    ]
    return [csv_line(cells)]


def _json_cell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""


def _last_user_text(messages: list[Message]) -> str:
    for message in reversed(messages):
        if message["role"] == "user":
            return text_of(message)
    return ""
