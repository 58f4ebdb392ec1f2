"""Builds OpenAI chat messages from the typed parts that other APIs and SDKs use.

Anthropic, OpenAI Responses, OpenTelemetry and Vercel's AI SDK name the same few kinds of part
differently. A part of any other kind is kept as it came.
"""

from typing import Any

from learning.types.json_values import as_text, unwrap

Json = dict[str, Any]
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_TEXT = ("text", "input_text", "output_text")
_REASONING = ("thinking", "reasoning")
_TOOL_CALL = ("tool_use", "tool_call", "tool-call")
_TOOL_RESULT = ("tool_result", "tool_call_response", "tool-result")
NOT_OPENAIS = (*_TOOL_CALL, *_TOOL_RESULT, "thinking", "image")
_COUNTS = {
    "prompt_tokens": ("prompt_tokens", "input_tokens", "input", "promptTokens"),
    "completion_tokens": ("completion_tokens", "output_tokens", "output", "completionTokens"),
}


def first(fields: Json, *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def tool_call(call_id: Any, name: Any, arguments: Any) -> Json:
    function = {"name": name, "arguments": "{}" if arguments is None else as_text(arguments)}
    return {"id": call_id or "", "type": "function", "function": function}


def tool_definition(tool: Any) -> Json:
    tool = unwrap(tool)
    schema = first(tool, "parameters", "input_schema", "inputSchema")
    built_in = tool.get("type", "function") != "function" and schema is None
    if "function" in tool or "name" not in tool or built_in:
        return dict(tool)
    function = {"name": tool["name"], "description": tool.get("description")}
    function |= {"parameters": unwrap(schema), "strict": tool.get("strict")}
    return {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}


def usage_of(counts: Json | None) -> Json:
    """Token counts under OpenAI's chat names. The provider's other counts are kept."""
    usage = {name: value for name, value in (counts or {}).items() if value is not None}
    for ours, names in _COUNTS.items():
        if (theirs := next((name for name in names if name in usage), None)) is not None:
            usage[ours] = usage.pop(theirs)
    return usage


def messages_from(role: str, parts: Any) -> list[Json]:
    """Tool results among the parts become messages of their own, ahead of the rest."""
    role = _ROLES.get(role.lower(), role.lower())
    if not isinstance(parts, list):
        return [{"role": role, "content": None if parts is None else as_text(parts)}]
    results = []
    content = []
    calls = []
    thoughts = []
    message = dict[str, Any](role=role)
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in _TOOL_CALL:
            arguments = first(part, "arguments", "input", "args")
            call_id = first(part, "id", "toolCallId")
            name = first(part, "name", "toolName")
            calls.append(tool_call(call_id, name, arguments))
        elif kind in _TOOL_RESULT:
            result = first(part, "response", "result", "content", "output")
            call_id = first(part, "tool_use_id", "id", "toolCallId")
            failed = {"is_error": True} if part.get("is_error") else {}
            results.append(tool_result(call_id, result) | failed)
        elif kind in _REASONING:
            thoughts.append(first(part, "thinking", "content", "text") or "")
        elif kind == "refusal":
            message["refusal"] = first(part, "refusal", "content")
        else:
            content.append(_content_part(part))
    message["content"] = _content(content)
    if any(thoughts):
        message["reasoning_content"] = "\n\n".join(thoughts)
    if calls:
        message["tool_calls"] = calls
    return results if results and not (content or calls) else [*results, message]


def has_typed_parts(content: Any, kinds: tuple[str, ...] = (*_TEXT, *NOT_OPENAIS)) -> bool:
    return isinstance(content, list) and any(
        isinstance(part, dict) and part.get("type") in kinds for part in content
    )


def tool_result(call_id: Any, result: Any) -> Json:
    kinds = (*_TEXT, "image", "input_image", "image_url")
    if (
        isinstance(result, list)
        and result
        and all(isinstance(part, dict) and part.get("type") in kinds for part in result)
    ):
        content = _content([_content_part(part) for part in result])
    else:
        content = "" if result is None else as_text(result)
    return {"role": "tool", "tool_call_id": call_id or "", "content": content}


def as_one_reply(messages: list[Json]) -> Json:
    """Neighbouring pieces of one assistant turn, as one message."""
    reply = dict[str, Any](role="assistant", content=None)
    content = list[Json]()
    for piece in messages:
        said = piece.get("content")
        content += [{"type": "text", "text": said}] if isinstance(said, str) else said or []
        for name in ("tool_calls", "reasoning_content", "refusal"):
            if piece.get(name):
                reply[name] = reply[name] + piece[name] if name in reply else piece[name]
    return reply | {"content": _content(content)}


def _content(parts: list[Json]) -> str | list[Json] | None:
    if len(parts) == 1 and parts[0].get("type") == "text":
        return str(parts[0]["text"])
    return parts or None


def _content_part(part: Any) -> Json:
    if not isinstance(part, dict):
        return {"type": "text", "text": as_text(part)}
    if part.get("type") in _TEXT:
        return {"type": "text", "text": as_text(first(part, "text", "content") or "")}
    if url := _image_url(part):
        return {"type": "image_url", "image_url": {"url": url}}
    return part


def _image_url(part: Json) -> str | None:
    source = part["source"] if isinstance(part.get("source"), dict) else part
    media_type = str(first(source, "media_type", "mime_type", "mediaType") or "")
    named = part.get("type") in ("image", "input_image", "image-url")
    if not (named or part.get("modality") == "image" or media_type.startswith("image/")):
        return None
    if isinstance(url := first(source, "url", "uri", "image_url", "image"), str):
        return url
    if isinstance(data := first(source, "data", "content"), str):
        return f"data:{media_type or 'image/png'};base64,{data}"
    return None
