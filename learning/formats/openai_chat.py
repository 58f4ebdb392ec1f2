"""OpenAI Chat Completions: a request with its reply, whole or streamed."""

from learning.formats.api_call import ApiCall
from learning.formats.legacy_functions import with_tool_calls
from learning.formats.messages.requests import read_request
from learning.formats.messages.turns import read_messages
from learning.formats.parts import Json, usage_of

NAME = "an OpenAI Chat Completions call"

_RESPONSE_FIELDS = ("id", "model", "created", "usage")
_STREAMED_TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning")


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
    return ApiCall(
        messages=trace["messages"],
        tools=trace["tools"],
        id=response.get("id"),
        model=response.get("model") or request.get("model"),
        usage=usage_of(response.get("usage")),
        timestamp=response.get("created"),
        user_id=request.get("user") or request.get("safety_identifier"),
        metadata=request.get("metadata") or {},
        warnings=warnings,
        incomplete=bool(response.get("cut_off")),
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


def assemble(chunks: list[Json], index: int = 0) -> Json:
    """Build the response that a stream's chunks add up to, with the choice at `index` alone.

    `cut_off` in it says whether the stream ended before that choice did.
    """
    response: Json = {"cut_off": True}
    message: Json = {}
    calls: dict[int, Json] = {}
    for chunk in chunks:
        for name in _RESPONSE_FIELDS:
            if chunk.get(name):
                response[name] = chunk[name]
        for choice in chunk.get("choices") or []:
            if (choice.get("index") or 0) != index:
                continue
            _add_delta(message, calls, choice.get("delta") or {})
            if choice.get("finish_reason"):
                response["cut_off"] = False

    message["tool_calls"] = list(calls.values())
    response["choices"] = [{"message": message}]
    return response


def _add_delta(message: Json, calls: dict[int, Json], delta: Json) -> None:
    """Add one chunk's text to `message`, and its pieces of tool calls to `calls`."""
    for name in _STREAMED_TEXT_FIELDS:
        _append_text(message, delta, name)

    for piece in delta.get("tool_calls") or []:
        call = calls.setdefault(piece.get("index", 0), {"id": "", "type": "function"})
        call["id"] = piece.get("id") or call["id"]
        function = call.setdefault("function", {})
        _extend_function(function, piece.get("function") or {})

    if delta.get("function_call"):
        function = message.setdefault("function_call", {})
        _extend_function(function, delta["function_call"])


def _extend_function(function: Json, piece: Json) -> None:
    function["name"] = function.get("name") or piece.get("name")
    _append_text(function, piece, "arguments")


def _append_text(whole: Json, piece: Json, name: str) -> None:
    """Append a piece's text to the same field of the whole."""
    so_far = whole.get(name, "")
    addition = piece.get(name) or ""
    whole[name] = so_far + addition
