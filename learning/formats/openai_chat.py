"""OpenAI Chat Completions: a request with its reply, whole or streamed."""

from learning.formats.api_call import ApiCall
from learning.formats.legacy_functions import with_tool_calls
from learning.formats.messages.requests import read_request
from learning.formats.messages.turns import read_messages
from learning.formats.parts import Json, usage_of
from learning.formats.streams.openai_chat import assemble as assemble
from learning.types.finish_reasons import has_failed

NAME = "an OpenAI Chat Completions call"


def recognises(response: Json) -> bool:
    """Tell whether a response, or the first chunk of a stream, is from this API."""
    return "choices" in response


def read(request: Json, response: Json) -> ApiCall:
    """Read a request and its whole response. The older Completions API is read as well."""
    choice, *other_choices = response["choices"]
    sent = read_request(request, verbatim=True)
    reply = read_messages([_reply_in(choice)], verbatim=True, link=False)
    trace = with_tool_calls(
        {
            "messages": [*sent.messages, *reply],
            "tools": sent.tools,
            "functions": request.get("functions"),
        }
    )

    warnings = []
    if other_choices:
        warnings.append(f"Only the first of {len(other_choices) + 1} choices is shown.")
    call = ApiCall(
        messages=trace["messages"],
        tools=trace["tools"],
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
    call.mark_if_filtered(choice.get("finish_reason"))
    return call


def _reply_in(choice: Json) -> Json:
    """Return a choice's message without its empty fields."""
    message = {"content": choice["text"]} if "text" in choice else choice["message"]
    reply: Json = {"role": "assistant", "content": None}
    for name, value in message.items():
        if value:
            reply[name] = value
    return reply
