"""Builds OpenAI chat messages from the typed parts that other APIs and SDKs use.

Anthropic, OpenAI Responses, OpenTelemetry and Vercel's AI SDK name the same few kinds of part
differently. A part of any other kind is kept as it came.
"""

from collections.abc import Collection, Iterable
from typing import Any, TypeGuard

from learning.types.json_values import as_text, parse_if_json

Json = dict[str, Any]

EMPTY_VALUES: tuple[Any, ...] = (None, "", [], {})

_OPENAI_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}

_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_PARTS = ("thinking", "reasoning")
_TOOL_CALL_PARTS = ("tool_use", "tool_call", "tool-call")
_TOOL_RESULT_PARTS = ("tool_result", "tool_call_response", "tool-result")
_IMAGE_PARTS = ("image", "input_image", "image-url")
_RESULT_CONTENT_PARTS = (*_TEXT_PARTS, "image", "input_image", "image_url")
NON_OPENAI_PARTS = (*_TOOL_CALL_PARTS, *_TOOL_RESULT_PARTS, "thinking", "image")
"""The kinds of part that show a message not to be in the form of OpenAI's chat API."""
_MESSAGE_PARTS = (*_TEXT_PARTS, *NON_OPENAI_PARTS)

_TOKEN_COUNT_NAMES = {
    "prompt_tokens": ("prompt_tokens", "input_tokens", "input", "promptTokens"),
    "completion_tokens": ("completion_tokens", "output_tokens", "output", "completionTokens"),
}


def first_present(fields: Json, *names: str) -> Any:
    """Return the value of the first of these fields that is neither missing nor null."""
    for name in names:
        value = fields.get(name)
        if value is not None:
            return value
    return None


def without_keys(fields: Json, names: Collection[str]) -> Json:
    """Return a copy of the fields without those names."""
    return {name: value for name, value in fields.items() if name not in names}


def only_keys(fields: Json, names: Iterable[str]) -> Json:
    """Return those of the named fields that are present, in the order of the names."""
    return {name: fields[name] for name in names if name in fields}


def without_empty(fields: Json) -> Json:
    """Return a copy of the fields without those that are null, or an empty text, list or object."""
    return {name: value for name, value in fields.items() if value not in EMPTY_VALUES}


def without_nulls(fields: Json) -> Json:
    """Return a copy of the fields without those that are null."""
    return {name: value for name, value in fields.items() if value is not None}


def is_list_of_objects(value: object) -> TypeGuard[list[Json]]:
    """Tell whether a value is a list that holds nothing but JSON objects."""
    if not isinstance(value, list):
        return False
    return all(isinstance(item, dict) for item in value)


def text_part(text: str) -> Json:
    """Build one text part of a message's content."""
    return {"type": "text", "text": text}


def tool_call(call_id: Any, name: Any, arguments: Any) -> Json:
    """Build one item of a message's `tool_calls`."""
    arguments_text = "{}" if arguments is None else as_text(arguments)
    return {
        "id": call_id or "",
        "type": "function",
        "function": {"name": name, "arguments": arguments_text},
    }


def tool_result(call_id: Any, result: Any) -> Json:
    """Build the message that answers a tool call."""
    content: str | list[Json] | None
    if _is_text_and_images(result):
        content = _simplest_content([_content_part(part) for part in result])
    elif result is None:
        content = ""
    else:
        content = as_text(result)
    return {"role": "tool", "tool_call_id": call_id or "", "content": content}


def tool_definition(tool: Any) -> Json:
    """Rewrite a tool in the form of OpenAI's chat API. A provider's own tool is kept as it came."""
    tool = parse_if_json(tool)
    schema = first_present(tool, "parameters", "input_schema", "inputSchema")
    is_built_in = tool.get("type", "function") != "function" and schema is None
    if "function" in tool or "name" not in tool or is_built_in:
        return dict(tool)

    function = {
        "name": tool["name"],
        "description": tool.get("description"),
        "parameters": parse_if_json(schema),
        "strict": tool.get("strict"),
    }
    return {"type": "function", "function": without_nulls(function)}


def tool_definitions(tools: Any) -> list[Json]:
    """Rewrite each of a request's tools, if it has any."""
    return [tool_definition(tool) for tool in tools or []]


def usage_of(counts: Json | None) -> Json:
    """Return token counts under OpenAI's chat names. The provider's other counts are kept."""
    usage = without_nulls(counts or {})
    for openai_name, names in _TOKEN_COUNT_NAMES.items():
        for name in names:
            if name in usage:
                usage[openai_name] = usage.pop(name)
                break
    return usage


def messages_from(role: str, parts: Any) -> list[Json]:
    """Build chat messages from a role and its content, which is text or a list of typed parts.

    Tool results among the parts become messages of their own, ahead of the rest.
    """
    role = role.lower()
    role = _OPENAI_ROLES.get(role, role)
    if not isinstance(parts, list):
        text = None if parts is None else as_text(parts)
        return [{"role": role, "content": text}]

    message: Json = {"role": role}
    content = []
    reasoning = []
    calls = []
    results = []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in _TOOL_CALL_PARTS:
            calls.append(_tool_call_of(part))
        elif kind in _TOOL_RESULT_PARTS:
            results.append(_tool_result_of(part))
        elif kind in _REASONING_PARTS:
            reasoning.append(first_present(part, "thinking", "content", "text") or "")
        elif kind == "refusal":
            message["refusal"] = first_present(part, "refusal", "content")
        else:
            content.append(_content_part(part))

    message["content"] = _simplest_content(content)
    if any(reasoning):
        message["reasoning_content"] = "\n\n".join(reasoning)
    if calls:
        message["tool_calls"] = calls

    if results and not content and not calls:
        return results
    return [*results, message]


def has_typed_parts(content: Any, kinds: tuple[str, ...] = _MESSAGE_PARTS) -> bool:
    """Tell whether content is a list with a part of one of these kinds."""
    if not isinstance(content, list):
        return False
    return any(isinstance(part, dict) and part.get("type") in kinds for part in content)


def as_one_reply(pieces: list[Json]) -> Json:
    """Merge the neighbouring pieces of one assistant turn into one message."""
    reply: Json = {"role": "assistant", "content": None}
    parts: list[Json] = []
    for piece in pieces:
        content = piece.get("content")
        if isinstance(content, str):
            parts.append(text_part(content))
        elif content:
            parts += content

        for name in ("tool_calls", "reasoning_content", "refusal"):
            if not piece.get(name):
                continue
            if name in reply:
                reply[name] = reply[name] + piece[name]
            else:
                reply[name] = piece[name]

    reply["content"] = _simplest_content(parts)
    return reply


def _tool_call_of(part: Json) -> Json:
    return tool_call(
        call_id=first_present(part, "id", "toolCallId"),
        name=first_present(part, "name", "toolName"),
        arguments=first_present(part, "arguments", "input", "args"),
    )


def _tool_result_of(part: Json) -> Json:
    message = tool_result(
        call_id=first_present(part, "tool_use_id", "id", "toolCallId"),
        result=first_present(part, "response", "result", "content", "output"),
    )
    if part.get("is_error"):
        message["is_error"] = True
    return message


def _is_text_and_images(result: Any) -> bool:
    """Tell a result that is a list of content parts from one that is a list of data."""
    if not (is_list_of_objects(result) and result):
        return False
    return all(part.get("type") in _RESULT_CONTENT_PARTS for part in result)


def _simplest_content(parts: list[Json]) -> str | list[Json] | None:
    """Return a lone text part as a string, and no parts as None."""
    if len(parts) == 1 and parts[0].get("type") == "text":
        return str(parts[0]["text"])
    return parts or None


def _content_part(part: Any) -> Json:
    """Rewrite a text or an image as OpenAI's chat API has it, and keep any other part."""
    if not isinstance(part, dict):
        return text_part(as_text(part))
    if part.get("type") in _TEXT_PARTS:
        text = first_present(part, "text", "content") or ""
        return text_part(as_text(text))
    if url := _image_url(part):
        return {"type": "image_url", "image_url": {"url": url}}
    return part


def _image_url(part: Json) -> str | None:
    """Return the address of the image in a part, which is a data URL if the image is inline."""
    source = part.get("source")
    if not isinstance(source, dict):
        source = part
    media_type = str(first_present(source, "media_type", "mime_type", "mediaType") or "")
    is_image = (
        part.get("type") in _IMAGE_PARTS
        or part.get("modality") == "image"
        or media_type.startswith("image/")
    )
    if not is_image:
        return None

    url = first_present(source, "url", "uri", "image_url", "image")
    if isinstance(url, str):
        return url
    data = first_present(source, "data", "content")
    if isinstance(data, str):
        return f"data:{media_type or 'image/png'};base64,{data}"
    return None
