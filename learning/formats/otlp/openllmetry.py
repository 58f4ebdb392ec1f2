"""OpenLLMetry's `gen_ai.prompt.N` and `gen_ai.completion.N`."""

from learning.formats.api_call import ApiCall
from learning.formats.otlp.spans import Span, has_gaps, indexed
from learning.formats.parts import Json, as_one_reply, messages_from, tool_call, tool_definition
from learning.types.json_values import unwrap


def read(span: Span) -> ApiCall | None:
    outputs = list(indexed(span.attributes, "gen_ai.completion").values())
    if not any(name.endswith(("content", "arguments")) for output in outputs for name in output):
        return None
    inputs = indexed(span.attributes, "gen_ai.prompt")
    thoughts = [output.get("content", "") for output in outputs if output.get("role") == "thinking"]
    spoken = [
        output | {"role": "assistant"} for output in outputs if output.get("role") != "thinking"
    ]
    pieces = [{"reasoning_content": "\n\n".join(thoughts)}]
    reply = as_one_reply(pieces + [m for it in spoken[:1] for m in _messages(it)])
    tools = indexed(span.attributes, "llm.request.functions").values()
    return ApiCall(
        messages=[*(m for it in inputs.values() for m in _messages(it)), reply],
        tools=[tool_definition(tool) for tool in tools],
        incomplete=bool(span.dropped) or has_gaps(inputs) or not inputs,
    )


def _messages(flat: Json) -> list[Json]:
    content = flat.get("content")
    role = flat.get("role", "user")
    parts = unwrap(content)
    # A list of parts is sent as JSON text, which a tool's result may be as well.
    typed = isinstance(parts, list) and all(isinstance(p, dict) and "type" in p for p in parts)
    *results, message = messages_from(
        role, parts if typed and parts and role != "tool" else content
    )
    calls = [
        tool_call(call.get("id"), call.get("name"), call.get("arguments"))
        for call in indexed(flat, "tool_calls").values()
    ]
    extra = {"tool_calls": calls, "tool_call_id": flat.get("tool_call_id")}
    return [*results, message | {name: value for name, value in extra.items() if value}]
