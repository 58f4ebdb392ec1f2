"""OpenInference's flat, indexed attributes."""

from contextlib import suppress

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.errors import reading
from learning.formats.free_form import is_api_response, read_traced_call
from learning.formats.messages.content import as_one_reply, messages_from
from learning.formats.otlp.spans import Span, has_gaps, indexed_attributes
from learning.formats.pairs import read_pair
from learning.formats.parts import Json, tool_call
from learning.formats.tools import tool_definitions
from learning.types.json_values import parse_if_json

_REDACTED = "__REDACTED__"


def read(span: Span) -> ApiCall | None:
    """Read a span's messages, or return None if it has no reply in this convention."""
    attributes = span.attributes
    input_value = attributes.get("input.value")
    output_value = attributes.get("output.value")
    # The request and response as they were sent are exact, and outlast dropped attributes.
    if input_value and is_api_response(parse_if_json(output_value)):
        with suppress(RecordError), reading("a call"):
            return read_pair(parse_if_json(input_value), parse_if_json(output_value))

    inputs = indexed_attributes(attributes, "llm.input_messages")
    outputs = indexed_attributes(attributes, "llm.output_messages")
    if outputs:
        reply = as_one_reply(_read_messages(outputs, default_role="assistant"))
        messages = _read_messages(inputs, default_role="user")
        call = ApiCall(messages=[*messages, reply], incomplete=not messages)
        if not inputs and input_value and input_value != _REDACTED:
            call = read_traced_call(input_value, reply)
    elif output_value and output_value != _REDACTED:
        call = read_traced_call(input_value, output_value)
    else:
        return None

    if tools := indexed_attributes(attributes, "llm.tools"):
        call.tools = tool_definitions([tool["tool.json_schema"] for tool in tools.values()])

    is_redacted = any(message.get("content") == _REDACTED for message in call.messages)
    if span.dropped or has_gaps(inputs) or is_redacted or _input_is_cut_off(attributes):
        call.incomplete = True
    return call


def _input_is_cut_off(attributes: Json) -> bool:
    """Tell whether a limit on the length of values has cut the input, and so the messages too."""
    if attributes.get("input.mime_type") != "application/json":
        return False
    input_value = attributes.get("input.value")
    begins_as_json = str(input_value).startswith(("{", "["))
    # JSON that does not parse stays a string.
    return begins_as_json and isinstance(parse_if_json(input_value), str)


def _read_messages(items: dict[int, Json], default_role: str) -> list[Json]:
    messages = []
    for fields in items.values():
        messages += _read_message(fields, default_role)
    return messages


def _read_message(fields: Json, default_role: str) -> list[Json]:
    """Read one message's attributes, with its nested parts and tool calls."""
    role = fields.get("message.role", default_role)
    if fields.keys() <= {"message.role", "message.content"}:
        return messages_from(role, fields.get("message.content"))

    parts = [
        {
            "type": part.get("message_content.type", "text"),
            "text": part.get("message_content.text"),
            "url": part.get("message_content.image.image.url"),
        }
        for part in indexed_attributes(fields, "message.contents").values()
    ]
    messages = messages_from(role, parts or fields.get("message.content"))

    calls = [
        tool_call(
            call_id=call.get("tool_call.id"),
            name=call.get("tool_call.function.name"),
            arguments=call.get("tool_call.function.arguments"),
        )
        for call in indexed_attributes(fields, "message.tool_calls").values()
    ]
    if calls:
        messages[-1]["tool_calls"] = calls
    if tool_call_id := fields.get("message.tool_call_id"):
        messages[-1]["tool_call_id"] = tool_call_id
    return messages
