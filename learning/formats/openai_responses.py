"""OpenAI Responses: a request with its reply, whole or streamed."""

from learning.formats.api_call import ApiCall
from learning.formats.messages.content import as_one_reply
from learning.formats.messages.requests import read_request
from learning.formats.messages.turns import read_messages
from learning.formats.native import UNNAMED_CALL
from learning.formats.parts import Json, only_keys, usage_of, without_nulls
from learning.formats.streams.openai_responses import assemble as assemble

NAME = "an OpenAI Responses call"
_REPEATED_FIELDS = ("instructions", "tools", "text", "previous_response_id")


def recognises(response: Json) -> bool:
    """Tell whether a response, or the first event of a stream, is from this API."""
    if isinstance(response.get("output"), list):
        return True
    return str(response.get("type")).startswith("response.")


def read(request: Json, response: Json) -> ApiCall:
    """Read a request and its whole response."""
    # A response repeats its request, of which a tracing tool may have kept only the input.
    request = only_keys(response, _REPEATED_FIELDS) | without_nulls(request)
    sent = read_request(request)
    reply = as_one_reply(read_messages(response["output"], link=False))

    conversation_id = request.get("conversation")
    if isinstance(conversation_id, dict):
        conversation_id = conversation_id["id"]
    # The provider keeps a conversation's history, and the request does not say where it ends.
    implied_predecessor = UNNAMED_CALL if conversation_id else conversation_id

    return ApiCall(
        messages=[*sent.messages, reply],
        tools=sent.tools,
        id=response.get("id"),
        model=response.get("model") or request.get("model"),
        usage=usage_of(response.get("usage")),
        timestamp=response.get("created_at"),
        user_id=request.get("user") or request.get("safety_identifier"),
        session_id=conversation_id,
        follows=request.get("previous_response_id") or implied_predecessor,
        metadata=request.get("metadata") or {},
        incomplete=response.get("status") not in (None, "completed"),
        requests=[request],
    )
