"""OpenAI Chat Completions: a request with its reply, whole or streamed."""

from learning.formats.api_call import ApiCall
from learning.formats.legacy_functions import with_tool_calls
from learning.formats.parts import (
    NON_OPENAI_PARTS,
    Json,
    has_typed_parts,
    messages_from,
    tool_definitions,
    usage_of,
)
from learning.formats.streams.openai_chat import assemble as assemble
from learning.types.finish_reasons import has_failed

NAME = "an OpenAI Chat Completions call"


def recognises(response: Json) -> bool:
    """Tell whether a response, or the first chunk of a stream, is from this API."""
    return "choices" in response


def read(request: Json, response: Json) -> ApiCall:
    """Read a request and its whole response. The older Completions API is read as well."""
    choice, *other_choices = response["choices"]
    reply = _reply_in(choice)
    trace = with_tool_calls(
        {
            "messages": [*_messages_in(request), reply],
            "tools": request.get("tools"),
            "functions": request.get("functions"),
        }
    )

    warnings = []
    if other_choices:
        warnings.append(f"Only the first of {len(other_choices) + 1} choices is shown.")
    return ApiCall(
        messages=trace["messages"],
        tools=tool_definitions(trace["tools"]),
        id=response.get("id"),
        model=response.get("model") or request.get("model"),
        usage=usage_of(response.get("usage")),
        timestamp=response.get("created"),
        user_id=request.get("user") or request.get("safety_identifier"),
        metadata=request.get("metadata") or {},
        warnings=warnings,
        incomplete=bool(response.get("cut_off")) or has_failed(choice),
        requests=[request],
    )


def _reply_in(choice: Json) -> Json:
    """Return a choice's message without its empty fields."""
    message = {"content": choice["text"]} if "text" in choice else choice["message"]
    reply: Json = {"role": "assistant", "content": None}
    for name, value in message.items():
        if value:
            reply[name] = value
    return reply


def _messages_in(request: Json) -> list[Json]:
    """Return a request's messages, or the prompt of the older Completions API as one."""
    sent = request["prompt"] if "prompt" in request else request["messages"]
    if isinstance(sent, str):
        sent = messages_from("user", sent)

    # Gateways log a request in Anthropic's form beside a response in OpenAI's.
    messages = []
    for message in sent:
        if has_typed_parts(message.get("content"), NON_OPENAI_PARTS):
            messages += messages_from(message["role"], message["content"])
        else:
            messages.append(message)

    system = request.get("system")
    if not system:
        return messages
    if any(message.get("role") == "system" for message in messages):
        return messages
    return messages_from("system", system) + messages
