"""OpenInference's flat, indexed attributes."""

from contextlib import suppress

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.errors import reading
from learning.formats.loose import read_loosely
from learning.formats.otlp.spans import Span, has_gaps, indexed
from learning.formats.pairs import read_pair
from learning.formats.parts import Json, as_one_reply, messages_from, tool_call, tool_definition
from learning.types.json_values import unwrap

_HIDDEN = "__REDACTED__"
_CALL_FIELDS = ("id", "function.name", "function.arguments")


def read(span: Span) -> ApiCall | None:
    attributes = span.attributes
    asked = attributes.get("input.value")
    answered = attributes.get("output.value")
    # The request and response as they were sent are exact, and outlast dropped attributes.
    if asked and answered:
        with suppress(RecordError), reading("a call"):
            return read_pair(unwrap(asked), unwrap(answered))
    inputs = indexed(attributes, "llm.input_messages")
    outputs = indexed(attributes, "llm.output_messages")
    if outputs:
        reply = as_one_reply([m for it in outputs.values() for m in _messages(it, "assistant")])
        messages = [m for it in inputs.values() for m in _messages(it, "user")]
        if not inputs and asked and asked != _HIDDEN:
            messages = read_loosely(asked, "").messages[:-1]
        call = ApiCall([*messages, reply], incomplete=not messages)
    elif answered and answered != _HIDDEN:
        call = read_loosely(asked, answered)
    else:
        return None
    tools = indexed(attributes, "llm.tools").values()
    call.tools = [tool_definition(tool["tool.json_schema"]) for tool in tools] or call.tools
    hidden = any(message.get("content") == _HIDDEN for message in call.messages)
    # Then a limit on the length of values has cut the messages too.
    cut = attributes.get("input.mime_type") == "application/json" and str(asked)[:1] in ("{", "[")
    cut = cut and isinstance(unwrap(asked), str)
    call.incomplete |= bool(span.dropped) or has_gaps(inputs) or hidden or cut
    return call


def _messages(flat: Json, default_role: str) -> list[Json]:
    role = flat.get("message.role", default_role)
    if flat.keys() <= {"message.role", "message.content"}:
        return messages_from(role, flat.get("message.content"))
    parts = [
        {
            "type": part.get("message_content.type", "text"),
            "text": part.get("message_content.text"),
            "url": part.get("message_content.image.image.url"),
        }
        for part in indexed(flat, "message.contents").values()
    ]
    *results, message = messages_from(role, parts or flat.get("message.content"))
    calls = [
        tool_call(*(call.get(f"tool_call.{name}") for name in _CALL_FIELDS))
        for call in indexed(flat, "message.tool_calls").values()
    ]
    extra = {"tool_calls": calls, "tool_call_id": flat.get("message.tool_call_id")}
    return [*results, message | {name: value for name, value in extra.items() if value}]
