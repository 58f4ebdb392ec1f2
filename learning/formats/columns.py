"""Rows of a spreadsheet, or flat JSON objects, as traces."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from learning.errors import RecordError, UserError
from learning.formats.dates import read_date
from learning.formats.loose import read_loosely
from learning.formats.native import TraceRecord, read_trace
from learning.formats.parts import Json
from learning.formats.request_settings import CHAT_NAMES
from learning.formats.verdicts import verdict_of
from learning.types import digest
from learning.types.json_values import as_text, unwrap

MEANINGS = {
    "input": "input question prompt instruction query usermessage userinput user human request",
    "output": "output answer response reply completion assistant modeloutput assistantmessage",
    "system": "system systemprompt",
    "messages": "messages conversation",
    "verdict": "verdict label feedback thumbs rating",
    "correction": "correction corrected correctedanswer correctedoutput correctanswer",
    "note": "note notes comment comments",
    "turn": "turn",
    "source": "labelsource",
    "id": "id traceid",
    "timestamp": "timestamp createdat datetime",
    "model": "model modelname",
    "user_id": "userid",
    "session_id": "sessionid session conversationid",
    "group": "group",
    "tags": "tags tag",
    "metadata": "metadata",
}
"""What a column can mean, and the headers that say so."""
_MEANING_OF = {header: meaning for meaning, names in MEANINGS.items() for header in names.split()}
_OF_THE_LABEL = ("verdict", "correction", "note", "turn", "source")
_OF_THE_TRACE = ("id", "timestamp", "model", "user_id", "session_id", "group")
_SETTING_OF = {name.replace("_", ""): name for name in CHAT_NAMES}
_COUNTS = ("max_tokens", "max_completion_tokens", "top_k")
_GROUPED_DIGITS = re.compile(r"\d{1,3}([,.'\s]\d{3})+")


class AmbiguousColumns(UserError):
    """The reader has to be told which column is which."""


@dataclass(frozen=True)
class Columns:
    headers: list[str]
    chosen: dict[str, str]
    """From meaning to header."""
    doubt: str = ""


def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold()) or header.strip()


def is_known(header: str) -> bool:
    return plain(header) in _MEANING_OF


def choose_columns(headers: list[str], sample: Iterable[Json], asked: Mapping[str, str]) -> Columns:
    """`asked` overrules the headers. An empty header there means that no column has that role."""
    by_plain = {plain(header): header for header in headers}
    chosen = {}
    doubts = []
    for meaning, header in asked.items():
        if meaning not in MEANINGS:
            raise UserError(f"A column can be {', '.join(MEANINGS)}, but not {meaning}.")
        if header and plain(header) not in by_plain:
            doubts.append(f"There is no column {header}.")
        elif header:
            chosen[meaning] = header if header in headers else by_plain[plain(header)]
    free = [header for header in headers if header not in chosen.values()]
    rows = list(sample)
    for meaning in (meaning for meaning in MEANINGS if meaning not in asked):
        fitting = [header for header in free if _MEANING_OF.get(plain(header)) == meaning]
        if meaning == "verdict":
            fitting = [header for header in fitting if _holds_verdicts(header, rows, chosen)]
        if meaning == "turn" and "messages" not in chosen:
            continue
        if meaning == "input" and len(fitting) > 1:
            fitting = [header for header in fitting if plain(header) != "user"] or fitting
        if len(fitting) > 1 and meaning in ("input", "output", "verdict", "correction"):
            doubts.append(f"The {meaning} could be {' or '.join(fitting)}.")
        elif fitting:
            chosen[meaning] = fitting[0]
    if not doubts and "messages" not in chosen:
        doubts = [f"No column is named as the {m}." for m in ("input", "output") if m not in chosen]
    return Columns(headers, chosen, " ".join(doubts))


def _holds_verdicts(header: str, rows: list[Json], chosen: dict[str, str]) -> bool:
    """A label may be a class, and a rating may be stars."""
    values = {as_text(row[header]).strip() for row in rows if row.get(header) not in (None, "")}
    if plain(header) == "verdict":
        return True
    outputs = {as_text(row.get(chosen.get("output", ""))).strip().casefold() for row in rows}
    if plain(header) == "label" and outputs & {value.casefold() for value in values}:
        return False
    if plain(header) == "rating" or any(value.isdigit() for value in values):
        return all(verdict_of(value) and not value.isdigit() for value in values)
    return 2 * sum(bool(verdict_of(value)) for value in values) > len(values) or not values


def read_row(row: Json, columns: Columns, label_source: str) -> TraceRecord:
    filled = {header: value for header, value in row.items() if value not in (None, "")}
    cells = {m: filled[header] for m, header in columns.chosen.items() if header in filled}
    metadata = unwrap(cells.get("metadata", {}))
    trace = {name: cells[name] for name in _OF_THE_TRACE if name in cells}
    if "timestamp" in trace:
        trace["timestamp"] = read_date(trace["timestamp"])
    conversation, requests = _conversation(cells)
    trace |= conversation
    trace["tags"] = _tags(cells.get("tags", []))
    trace["metadata"] = {k: v for k, v in filled.items() if k not in columns.chosen.values()}
    trace["metadata"] |= metadata if isinstance(metadata, dict) else {"metadata": metadata}
    # Without the label's cells, so that a sheet can be imported again once it is reviewed.
    extras = {plain(header): value for header, value in trace["metadata"].items()}
    trace.setdefault("id", digest(trace | {"metadata": extras}))
    if label := _label(cells):
        if "messages" not in cells or ("correction" in label and "turn" not in label):
            roles = [str(message["role"]).lower() for message in trace["messages"]]
            label["turn"] = max(
                (n for n, role in enumerate(roles) if role == "assistant"), default=0
            )
        trace["labels"] = [{"source": label_source} | label]
    elif "note" in cells:
        trace["metadata"]["note"] = cells["note"]
    record = read_trace(trace)
    record.keep_settings(*requests, settings_in_row(record.metadata))
    return record


def settings_in_row(row: Json) -> Json:
    """Return the cells whose headers name a request setting, under that setting's name."""
    settings = {}
    for header, cell in row.items():
        if name := _SETTING_OF.get(plain(header)):
            settings[name] = _setting_in_cell(name, cell)
    # In a sheet, these two headers may as well be about the weather or a bus.
    temperature = settings.get("temperature")
    if not (isinstance(temperature, int | float) and 0 <= temperature <= 2):
        settings.pop("temperature", None)
    if not isinstance(settings.get("stop"), list):
        settings.pop("stop", None)
    return settings


def _setting_in_cell(name: str, cell: Any) -> Any:
    """Read a number in any locale: a count has no decimals, and no other setting has thousands."""
    if not isinstance(cell, str):
        return cell
    if name in _COUNTS and _GROUPED_DIGITS.fullmatch(cell):
        return int(re.sub(r"\D", "", cell))
    try:
        return float(unicodedata.normalize("NFKC", cell).replace(",", "."))
    except ValueError:
        return unwrap(cell)


def _conversation(cells: Json) -> tuple[Json, list[Any]]:
    """Return the messages and tools, and the request if the input cell holds a whole one."""
    if "messages" in cells:
        messages = unwrap(cells["messages"])
        if not isinstance(messages, list):
            raise RecordError("The messages must be a JSON list.")
        if "output" in cells and "input" not in cells and messages[-1]["role"] != "assistant":
            messages = [*messages, *read_loosely(None, cells["output"]).messages]
        return {"messages": messages}, []
    for needed in ("input", "output"):
        if needed not in cells:
            raise RecordError(f"Its {needed} is empty.")
    call = read_loosely(cells["input"], cells["output"])
    system = [{"role": "system", "content": cells["system"]}] if "system" in cells else []
    return {"messages": system + call.messages, "tools": call.tools}, call.requests


def _tags(cell: Any) -> Any:
    tags = unwrap(cell)
    if isinstance(tags, str):
        return [tag.strip() for tag in re.split("[,;|]", tags) if tag.strip()]
    return tags


def _label(cells: Json) -> Json | None:
    if "verdict" not in cells and "correction" not in cells:
        return None
    label = {name: as_text(cells[name]) for name in _OF_THE_LABEL if name in cells}
    if not (verdict := verdict_of(label.get("verdict", "bad"))):
        raise RecordError(f"The verdict {label['verdict'][:60]!r} is neither good nor bad.")
    return label | {"verdict": verdict}
