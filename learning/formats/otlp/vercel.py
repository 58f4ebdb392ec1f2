"""The `ai.*` attributes of Vercel's AI SDK."""

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.messages.turns import read_messages
from learning.formats.otlp.genai import list_attribute
from learning.formats.otlp.spans import Span
from learning.formats.parts import Json, first_present, without_empty
from learning.types.json_values import parse_if_json

METADATA_PREFIX = "ai.telemetry.metadata."

_MODEL_OPERATIONS = (".doGenerate", ".doStream")
_SETTING_PREFIX = "ai.settings."
# Early versions have `ai.result` for `ai.response`.
_TEXT_ATTRIBUTES = ("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")


def is_model_call(attributes: Json) -> bool:
    """Tell a call to the provider from the span above it, which repeats its last step."""
    return str(attributes.get("ai.operationId")).endswith(_MODEL_OPERATIONS)


def read(span: Span) -> ApiCall | None:
    """Read a span's messages, or return None if it has no reply in this convention."""
    attributes = span.attributes
    reply = reply_in(attributes)
    if reply is None:
        return None

    inputs = read_messages(list_attribute(attributes, "ai.prompt.messages"))
    failed = attributes.get("ai.response.finishReason") == "error"
    call = ApiCall(inputs, incomplete=failed or not inputs, requests=[parameters_in(attributes)])
    call.add_replies(read_messages([reply], link=False))
    return call


def reply_in(attributes: Json) -> Json | None:
    """Return the reply's text, reasoning and tool calls as one message, if there is a reply."""
    calls = parse_if_json(first_present(attributes, "ai.response.toolCalls", "ai.result.toolCalls"))
    if calls and not isinstance(calls, list):
        raise RecordError("ai.response.toolCalls is not a JSON list. It may have been cut off.")
    reply = without_empty(
        {"content": first_present(attributes, *_TEXT_ATTRIBUTES), "toolCalls": calls}
    )
    if not reply:
        return None
    return reply | {"role": "assistant", "reasoning": attributes.get("ai.response.reasoning")}


def parameters_in(attributes: Json) -> Json:
    """Return the request's settings, under the SDK's names."""
    parameters = {"toolChoice": parse_if_json(attributes.get("ai.prompt.toolChoice"))}
    for name, value in attributes.items():
        if name.startswith(_SETTING_PREFIX):
            parameters[name.removeprefix(_SETTING_PREFIX)] = parse_if_json(value)
    return parameters
