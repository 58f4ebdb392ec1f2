"""Reads the conversation in a row's cells, which hold text or any SDK's JSON."""

from dataclasses import dataclass, field
from typing import Any, cast

from learning.errors import RecordError
from learning.formats import preferences
from learning.formats.api_call import ApiCall
from learning.formats.column_meanings import Columns
from learning.formats.data_set_columns import is_pair
from learning.formats.free_form import add_output, read_input, read_or_mark
from learning.formats.media_tags import with_media_parts
from learning.formats.messages.logged_text import parse_logged, split_dialogue
from learning.formats.messages.requests import system_messages
from learning.formats.messages.turns import are_messages, read_messages
from learning.formats.parts import Json, is_list_of_objects, only_keys, without_empty
from learning.formats.tools import tool_definitions
from learning.types import Message
from learning.types.conversation import without_system_messages
from learning.types.json_values import as_text, parse_if_json

_EXPORTED_HEADERS = frozenset({"id", "input", "output", "messages", "label_source"})
_OTHER_SPANS = ("tool", "score")
_NO_HISTORY = "It begins with a tool's result, so its earlier messages are missing."


@dataclass
class RowConversation:
    """What a row's cells say about its conversation."""

    hashed_fields: Json
    """The fields of the trace that go into the row's default id."""
    other_fields: Json = field(default_factory=dict)
    requests: list[Any] = field(default_factory=list)
    """The request, if the row holds a whole one."""
    pair_label: Json | None = None
    """The correction of the rejected reply, if the row is a preference pair."""


def read_conversation(cells: Json, row: Json, columns: Columns) -> RowConversation:
    """Read a row, given its cells both under their meanings and under their headers."""
    span = _braintrust_span(row)
    if span.get("type") in _OTHER_SPANS:
        raise RecordError(f"It is the span of a {span['type']}, and not a call to a model.")

    pair_label = None
    rejected = "output" if "output" in columns.chosen else "messages"
    if is_pair(columns.chosen.get("correction", ""), columns.chosen.get(rejected, "")):
        call, pair_label = _read_pair(cells, row, rejected)
    elif "messages" in cells and _EXPORTED_HEADERS.issubset(columns.headers):
        # An export holds what was stored, which must come back unchanged.
        call = ApiCall(_messages_cell(cells))
    elif "messages" in cells:
        call = _read_messages(cells)
    else:
        call = _read_input_and_output(cells, row)

    hashed_fields: Json = {"messages": with_media_parts(call.messages + call.after_reply, row)}
    if "messages" not in cells:
        hashed_fields["tools"] = call.tools
    other_fields = {
        "tools": call.tools or _tools_beside(row),
        "warnings": call.warnings,
        "incomplete": call.incomplete,
    }
    return RowConversation(hashed_fields, without_empty(other_fields), call.requests, pair_label)


def _read_input_and_output(cells: Json, row: Json) -> ApiCall:
    sent = _input_of(cells)
    if "output" not in cells:
        raise RecordError("Its output is empty.")

    request = _braintrust_request(row)
    call = read_or_mark(sent, cells["output"], [request, only_keys(cells, ("system",))])
    call.messages[:0] = system_messages(request, call.messages) + _opening(cells, row)
    if without_system_messages(cast(list[Message], call.messages))[0]["role"] == "tool":
        call.mark_incomplete(_NO_HISTORY)
    return call


def _read_messages(cells: Json) -> ApiCall:
    """Read the messages cell, and add the output cell if the messages end before the reply."""
    items = _messages_cell(cells)
    system = system_messages({"system": cells.get("system")}, items)
    # A `turn` cell counts the messages as they are in their cell.
    if "turn" in cells:
        system = []
    call = ApiCall(read_messages(system + items, verbatim=True))
    if "turn" in cells and len(call.messages) != len(items):
        raise RecordError("Its messages are split or merged when read, so its turn is unclear.")

    has_output_alone = "output" in cells and "input" not in cells
    if has_output_alone and call.messages[-1]["role"] != "assistant":
        add_output(call, cells["output"], was_serialised=False)
    return call


def _read_pair(cells: Json, row: Json, rejected: str) -> tuple[ApiCall, Json]:
    """Read a preference pair, whose rejected side is the cell with the meaning `rejected`."""
    call = ApiCall(messages=[])
    if "messages" in cells and rejected != "messages":
        call.messages = read_messages(_messages_cell(cells))
    elif "input" in cells:
        sent = _input_of(cells)
        dialogue = split_dialogue(sent) if isinstance(sent, str) else None
        call = read_input(dialogue or sent)

    call.messages, label = preferences.read_pair(
        _opening(cells, row) + call.messages,
        chosen=cells.get("correction"),
        rejected=cells.get(rejected),
    )
    return call, label


def _messages_cell(cells: Json) -> list[Any]:
    items = parse_logged(cells["messages"])
    if not (isinstance(items, list) and items):
        raise RecordError("The messages must be a JSON list.")
    return items


def _input_of(cells: Json) -> Any:
    """Return the input. In Alpaca's layout it is a text: the instruction, and then its context."""
    if "context" in cells:
        texts = [as_text(cells[meaning]) for meaning in ("input", "context") if meaning in cells]
        return "\n\n".join(texts)
    if "input" not in cells:
        raise RecordError("Its input is empty.")
    return cells["input"]


def _opening(cells: Json, row: Json) -> list[Json]:
    """Return the system prompt and the earlier turns, which stand in cells of their own."""
    messages = []
    if "system" in cells:
        messages.append({"role": "system", "content": cells["system"]})

    history = parse_if_json(row.get("history"))
    if _are_exchanges(history):
        for question, answer in history:
            messages.append({"role": "user", "content": question})
            messages.append({"role": "assistant", "content": answer})
    elif are_messages(history):
        messages += read_messages(history)
    return messages


def _are_exchanges(history: Any) -> bool:
    if not isinstance(history, list):
        return False
    return all(isinstance(exchange, list) and len(exchange) == 2 for exchange in history)


def _tools_beside(row: Json) -> list[Json]:
    """Return the definitions in a `tools` cell. Such a column may as well list names."""
    tools = parse_logged(row.get("tools")) or _braintrust_request(row).get("tools")
    if isinstance(tools, list) and is_list_of_objects([parse_if_json(tool) for tool in tools]):
        return tool_definitions(tools)
    return []


def _braintrust_span(row: Json) -> Json:
    span = parse_if_json(row.get("span_attributes"))
    return span if isinstance(span, dict) else {}


def _braintrust_request(row: Json) -> Json:
    """Return the rest of a model call's request, which Braintrust keeps in the span's metadata."""
    if _braintrust_span(row).get("type") != "llm":
        return {}
    metadata = parse_if_json(row.get("metadata"))
    return metadata if isinstance(metadata, dict) else {}
