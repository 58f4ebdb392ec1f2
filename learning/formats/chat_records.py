"""Records with `messages`: our own, and the fine-tuning files of any provider."""

from typing import Any, cast

from learning.formats.media_tags import with_media_parts
from learning.formats.messages.logged_text import parse_logged
from learning.formats.messages.requests import system_messages
from learning.formats.messages.tool_links import with_linked_tools
from learning.formats.messages.turns import are_messages, read_with_positions
from learning.formats.native import SPLITS, LabelRecord, Source, TraceRecord, read_trace
from learning.formats.native_messages import is_chat_message
from learning.formats.parts import Json, is_list_of_objects, only_keys, without_keys
from learning.formats.tools import tools_in
from learning.types import Message, digest, text_of
from learning.types.json_values import parse_if_json

_SYSTEM_FIELDS = ("system", "systemInstruction", "system_instruction")
_LABEL_FIELDS = ("label", "kto_tag")
# Other words and numbers are as likely to be classes.
_VERDICTS = {"true": "good", "false": "bad", "good": "good", "bad": "bad"}
_UNREAD_LABEL = "Its `label` could be a class, so it is kept in the metadata, and is no verdict."


def messages_field(raw: Json) -> str | None:
    """Name the field that holds a record's messages. Gemini's files call it `contents`."""
    if "messages" in raw:
        return "messages"
    return "contents" if are_messages(raw.get("contents")) else None


def read_chat_record(raw: Json) -> TraceRecord:
    """Read a record whose messages and tools may be any SDK's, or JSON text."""
    # An export holds what was stored, which must come back unchanged.
    is_export = raw.get("split") in SPLITS and "calls" in raw
    fields = raw if is_export else _with_chat_tools(_with_chat_messages(raw))
    if fields is not raw and raw.get("id") in (None, ""):
        fields["id"] = digest(raw)
    return read_trace(fields)


def add_boolean_label(record: TraceRecord, raw: Json, source: Source) -> None:
    """Read the `label` beside a record's messages as KTO does: as a verdict on the last reply."""
    for value in only_keys(raw, _LABEL_FIELDS).values():
        if record.labels:
            return
        turn = record.conversation.turns[-1]
        reply = text_of(cast(Message, record.messages[turn]))
        verdict = _VERDICTS.get(str(value).strip().lower())
        if verdict and reply.strip().lower() not in _VERDICTS:
            label = {"verdict": verdict, "turn": turn, "source": source}
            record.labels.append(LabelRecord.model_validate(label))
        elif verdict or value in (0, 1, "0", "1"):
            record.warnings = sorted({*record.warnings, _UNREAD_LABEL})


def _with_chat_messages(raw: Json) -> Json:
    """Return the record with chat messages, or the same object if it has them already."""
    name = messages_field(raw) or "messages"
    items = parse_logged(raw.get(name))
    if not isinstance(items, list):
        return raw

    prompts = only_keys(raw, _SYSTEM_FIELDS)
    system = system_messages(prompts, items) if prompts else []
    positions: list[int] = []
    if system or not all(map(is_chat_message, items)):
        items, positions = read_with_positions([*system, *items], verbatim=True)
        items = with_linked_tools(items)
    messages = with_media_parts(items, raw)
    if messages is raw.get("messages"):
        return raw

    fields = without_keys(raw, (name, *prompts) if system else (name,))
    fields["messages"] = messages
    for list_name in ("labels", "calls"):
        if is_list_of_objects(fields.get(list_name)):
            sent_positions = positions[len(system) :]
            fields[list_name] = [_moved(item, sent_positions) for item in fields[list_name]]
    return fields


def _moved(label_or_call: Json, positions: list[int]) -> Json:
    """Keep a label or a call on its turn, though the messages before it were split or added to."""
    moved = dict(label_or_call)
    for name in ("turn", "last_turn"):
        turn = moved.get(name)
        if type(turn) is int and 0 <= turn < len(positions):
            moved[name] = positions[turn]
    return moved


def _with_chat_tools(fields: Json) -> Json:
    """Return the record with its tools in the chat API's form, or the same object if they are."""
    if isinstance(fields.get("functions"), str):
        fields = fields | {"functions": parse_if_json(fields["functions"])}
    tools = fields.get("tools")
    if _are_chat_tools(tools) or (tools is None and "toolConfig" not in fields):
        return fields
    return fields | {"tools": tools_in(fields)}


def _are_chat_tools(tools: Any) -> bool:
    return is_list_of_objects(tools) and all("function" in tool for tool in tools)
