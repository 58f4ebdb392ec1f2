"""OpenLLMetry's `gen_ai.prompt.N` and `gen_ai.completion.N`."""

from typing import Any

from learning.formats.api_call import ApiCall
from learning.formats.messages.content import are_parts, as_one_reply, messages_from
from learning.formats.otlp.spans import Span, has_gaps, indexed_attributes
from learning.formats.parts import Json, is_list_of_objects, tool_call
from learning.formats.tools import tool_definitions
from learning.types.json_values import parse_if_json


def read(span: Span) -> ApiCall | None:
    """Read a span's messages, or return None if it has no reply in this convention."""
    outputs = list(indexed_attributes(span.attributes, "gen_ai.completion").values())
    if not any(_has_content(output) for output in outputs):
        return None

    inputs = indexed_attributes(span.attributes, "gen_ai.prompt")
    reply = _read_reply(outputs)
    tools = indexed_attributes(span.attributes, "llm.request.functions")
    messages = []
    for fields in inputs.values():
        messages += _read_message(fields)
    return ApiCall(
        messages=[*messages, reply],
        tools=tool_definitions(list(tools.values())),
        incomplete=bool(span.dropped) or has_gaps(inputs) or not inputs,
    )


def _has_content(output: Json) -> bool:
    return any(name.endswith(("content", "arguments")) for name in output)


def _read_reply(outputs: list[Json]) -> Json:
    """Read the first choice. Reasoning comes as outputs of its own, with the role "thinking"."""
    thoughts = []
    choices = []
    for output in outputs:
        if output.get("role") == "thinking":
            thoughts.append(output.get("content", ""))
        else:
            choices.append(output)

    pieces = [{"reasoning_content": "\n\n".join(thoughts)}]
    if choices:
        pieces += _read_message(choices[0] | {"role": "assistant"})
    return as_one_reply(pieces)


def _read_message(fields: Json) -> list[Json]:
    """Read one message's attributes, with its nested tool calls."""
    role = fields.get("role", "user")
    content = fields.get("content")
    # A list of parts is sent as JSON text, which a tool's result may be as well.
    parsed = parse_if_json(content)
    if role != "tool" and _are_parts(parsed, role):
        content = parsed
    messages = messages_from(role, content)

    calls = [
        tool_call(call.get("id"), call.get("name"), call.get("arguments"))
        for call in indexed_attributes(fields, "tool_calls").values()
    ]
    if calls:
        messages[-1]["tool_calls"] = calls
    if tool_call_id := fields.get("tool_call_id"):
        messages[-1]["tool_call_id"] = tool_call_id
    return messages


def _are_parts(value: Any, role: str) -> bool:
    """Tell a list of parts from an answer in JSON, whose objects may have a `type` too."""
    if are_parts(value):
        return True
    if role == "assistant" or not (is_list_of_objects(value) and value):
        return False
    return all("type" in part or "toolResult" in part for part in value)
