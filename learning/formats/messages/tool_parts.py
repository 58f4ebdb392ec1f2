"""Reads a tool call, or its result, under any SDK's names for their fields."""

from typing import Any

from learning.errors import RecordError
from learning.formats.messages.plain_parts import (
    TEXT_PARTS,
    content_part,
    simplest_content,
)
from learning.formats.messages.untyped_parts import thought_signature_of
from learning.formats.parts import Json, first_present, is_list_of_objects, only_keys, tool_call
from learning.types.json_values import as_text, parse_if_json

CALL_PARTS = ("tool_use", "tool_call", "tool-call", "function_call", "function")
RESULT_PARTS = ("tool_result", "tool_call_response", "tool-result", "tool-error")

# Where a part has an id of its own beside the call's, the call's has the longer name.
_ID_FIELDS = ("tool_call_id", "toolCallId", "call_id", "callId", "tool_use_id", "toolUseId", "id")
TOOL_NAME_FIELDS = ("name", "toolName", "tool_name")
_PROVIDER_FIELDS = ("extra_content", "provider_specific_fields")
_RESULT_CONTENT_PARTS = (*TEXT_PARTS, "image", "input_image", "image_url")
_VERCEL_OUTPUTS = ("text", "json", "error-text", "error-json", "content")


def read_tool_call(part: Json) -> Json:
    """Return one item of a message's `tool_calls`. One in OpenAI's form is kept as it came."""
    if isinstance(part.get("function"), dict) or part.get("type") == "custom":
        return {"type": "function"} | part
    if "value" in part:
        # LLaMA-Factory keeps the call as JSON text.
        part = parse_if_json(part["value"])

    name = first_present(part, *TOOL_NAME_FIELDS)
    if not name:
        raise RecordError("A tool call has no name.")
    arguments = first_present(part, "arguments", "input", "args", "parameters")
    if isinstance(arguments, dict) and arguments.keys() == {"type", "value"}:
        # Braintrust says whether the arguments parsed.
        is_wrapped = arguments["type"] in ("valid", "invalid")
        arguments = arguments["value"] if is_wrapped else arguments
    call = tool_call(first_present(part, *_ID_FIELDS), name, arguments)
    return call | only_keys(part, _PROVIDER_FIELDS)


def signature_fields(part: Any) -> Json:
    """Return a part's thought signature where Gemini's OpenAI-compatible API has it."""
    signature = thought_signature_of(part) if isinstance(part, dict) else None
    if not signature:
        return {}
    return {"extra_content": {"google": {"thought_signature": signature}}}


def read_tool_result(part: Json) -> Json:
    """Return the message that answers a tool call. Without the call's id, it names the tool."""
    result = first_present(part, "response", "result", "content", "output", "value", "error")
    is_error = part.get("is_error") or part.get("isError") or part.get("type") == "tool-error"
    if "toolCallId" in part and _is_vercel_output(result):
        is_error = is_error or result["type"].startswith("error")
        result = result["value"]
    match parse_if_json(result):
        case {"type": "function_result", "result": returned}:
            # Microsoft's Agent Framework logs its own object, and sends only this.
            result = returned

    message = tool_result(first_present(part, *_ID_FIELDS), result)
    name = first_present(part, *TOOL_NAME_FIELDS)
    if name and not message["tool_call_id"]:
        message["name"] = name
    if is_error:
        message["is_error"] = True
    return message


def tool_result(call_id: Any, result: Any) -> Json:
    """Build the message that answers a tool call, from content parts or from any data."""
    if isinstance(result, dict) and result.keys() == {"type", "text"} and result["type"] == "text":
        result = [result]

    content: str | list[Json] | None
    if is_text_and_images(result):
        content = simplest_content([content_part(part) for part in result])
    elif result is None:
        content = ""
    else:
        content = as_text(result)
    return {"role": "tool", "tool_call_id": as_text(call_id or ""), "content": content}


def is_text_and_images(result: Any) -> bool:
    """Tell a result that is a list of content parts from one that is a list of data."""
    if not (is_list_of_objects(result) and result):
        return False
    return all(part.get("type") in _RESULT_CONTENT_PARTS for part in result)


def _is_vercel_output(result: Any) -> bool:
    return isinstance(result, dict) and "value" in result and result.get("type") in _VERCEL_OUTPUTS
