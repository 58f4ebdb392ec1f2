"""Reads a row of a spreadsheet, or a flat JSON object, as a trace."""

import re
import unicodedata
from typing import Any

from learning.errors import RecordError
from learning.formats.column_meanings import Columns, normalise_header
from learning.formats.dates import read_date
from learning.formats.native import TraceRecord, read_trace
from learning.formats.parts import Json, only_keys, without_keys
from learning.formats.request_settings import CHAT_NAMES
from learning.formats.row_messages import read_conversation
from learning.formats.verdicts import verdict_of
from learning.types import digest
from learning.types.json_values import as_text, parse_if_json

_LABEL_FIELDS = ("verdict", "correction", "note", "turn", "source")
_TRACE_FIELDS = ("id", "timestamp", "model", "user_id", "session_id", "group")
_SETTING_OF_HEADER = {name.replace("_", ""): name for name in CHAT_NAMES}
_INTEGER_SETTINGS = ("max_tokens", "max_completion_tokens", "top_k")
_GROUPED_DIGITS = re.compile(r"\d{1,3}([,.'\s]\d{3})+")
_MAX_TEMPERATURE = 2


def read_row(row: Json, columns: Columns, label_source: str) -> TraceRecord:
    """Read one row. Its verdict is from `label_source`, unless a column says otherwise."""
    filled = {header: value for header, value in row.items() if value not in (None, "")}
    cells = _cells_by_meaning(filled, columns)

    trace = only_keys(cells, _TRACE_FIELDS)
    if "timestamp" in trace:
        trace["timestamp"] = read_date(trace["timestamp"])
    conversation = read_conversation(cells, filled, columns)
    trace |= conversation.hashed_fields
    trace["tags"] = _read_tags(cells.get("tags", []))
    trace["metadata"] = _read_metadata(filled, cells, columns)
    # The id leaves out the label's cells, so that a sheet can be imported again once reviewed.
    trace.setdefault("id", _default_id(trace))

    trace |= conversation.other_fields
    if label := _read_label(cells, trace["messages"], conversation.pair_label):
        trace["labels"] = [{"source": label_source} | label]
    elif "note" in cells:
        trace["metadata"]["note"] = cells["note"]

    record = read_trace(trace)
    record.keep_settings(*conversation.requests, settings_in_row(record.metadata))
    return record


def settings_in_row(row: Json) -> Json:
    """Return the cells whose headers name a request setting, under that setting's name."""
    settings = {}
    for header, cell in row.items():
        if name := _SETTING_OF_HEADER.get(normalise_header(header)):
            settings[name] = _setting_in_cell(name, cell)

    # In a sheet, these two headers may as well be about the weather or a bus.
    if not _is_sampling_temperature(settings.get("temperature")):
        settings.pop("temperature", None)
    if not isinstance(settings.get("stop"), list):
        settings.pop("stop", None)
    return settings


def _cells_by_meaning(row: Json, columns: Columns) -> Json:
    """Return the cells of the chosen columns, under their meanings and not their headers."""
    cells = {}
    for meaning, header in columns.chosen.items():
        if header in row:
            cells[meaning] = row[header]
    return cells


def _is_sampling_temperature(value: object) -> bool:
    if not isinstance(value, int | float):
        return False
    return 0 <= value <= _MAX_TEMPERATURE


def _setting_in_cell(name: str, cell: Any) -> Any:
    """Read a number in any locale: a count has no decimals, and no other setting has thousands."""
    if not isinstance(cell, str):
        return cell
    if name in _INTEGER_SETTINGS and _GROUPED_DIGITS.fullmatch(cell):
        return int(re.sub(r"\D", "", cell))
    try:
        return float(unicodedata.normalize("NFKC", cell).replace(",", "."))
    except ValueError:
        return parse_if_json(cell)


def _read_tags(cell: Any) -> Any:
    """Read a JSON list of tags, or tags between commas, semicolons or bars."""
    parsed = parse_if_json(cell)
    if not isinstance(parsed, str):
        return parsed
    tags = [tag.strip() for tag in re.split("[,;|]", parsed)]
    return [tag for tag in tags if tag]


def _read_metadata(filled: Json, cells: Json, columns: Columns) -> Json:
    """Return the cells of the columns that have no meaning, and what the metadata cell holds."""
    metadata = without_keys(filled, columns.chosen.values())
    cell = parse_if_json(cells.get("metadata", {}))
    if isinstance(cell, dict):
        metadata |= cell
    else:
        metadata["metadata"] = cell
    return metadata


def _default_id(trace: Json) -> str:
    """Hash a row, however its headers are spelled. The hash is a stored format."""
    metadata = {}
    for header, value in trace["metadata"].items():
        metadata[normalise_header(header)] = value
    return digest(trace | {"metadata": metadata})


def _read_label(cells: Json, messages: list[Json], pair_label: Json | None) -> Json | None:
    """Return the fields of the row's label, or None if it has no verdict and no correction."""
    if pair_label:
        return only_keys(cells, ("note", "source")) | pair_label
    if "verdict" not in cells and "correction" not in cells:
        return None
    label_cells = only_keys(cells, _LABEL_FIELDS)
    label: Json = {name: as_text(cell) for name, cell in label_cells.items()}

    # A correction with no verdict says that the reply was bad.
    verdict = verdict_of(label.get("verdict", "bad"))
    if not verdict:
        raise RecordError(f"The verdict {label['verdict'][:60]!r} is neither good nor bad.")
    label["verdict"] = verdict

    # Only a bare verdict beside a messages cell is about the whole conversation.
    correction_lacks_turn = "correction" in label and "turn" not in label
    if "messages" not in cells or correction_lacks_turn:
        label["turn"] = _last_assistant_turn(messages)
    return label


def _last_assistant_turn(messages: list[Json]) -> int:
    turn = 0
    for position, message in enumerate(messages):
        if str(message["role"]).lower() == "assistant":
            turn = position
    return turn
