"""Gives a `type` to the parts that have none: Gemini's, Bedrock's and Vercel's tool calls."""

from typing import Any

from learning.formats.parts import Json, first_present, text_part, without_keys, without_nulls
from learning.types.json_values import as_text

_SIGNATURE_FIELDS = ("thoughtSignature", "thought_signature")


def with_type(part: Json) -> Json:
    """Return a part as the SDKs with typed parts have it. An unknown one is returned as it is."""
    if "type" in part:
        return part
    # Google's Python SDK writes every field that a part could have.
    fields = without_nulls(without_keys(part, _SIGNATURE_FIELDS))
    return _gemini_part(fields) or _bedrock_part(fields) or _vercel_part(fields) or part


def thought_signature_of(part: Json) -> Any:
    """Return the signature that Gemini wants back with a part, if the part has one."""
    options = first_present(part, "providerOptions", "providerMetadata")
    if isinstance(options, dict):
        part = first_present(options, "google", "vertex") or part
    return first_present(part, *_SIGNATURE_FIELDS)


def _gemini_part(part: Json) -> Json | None:
    if part.keys() <= {"text", "thought"} and isinstance(part.get("text", ""), str):
        kind = "reasoning" if part.get("thought") else "text"
        return {"type": kind, "text": part.get("text", "")}
    if call := _object_in(part, "functionCall", "function_call"):
        return call | {"type": "tool_call"}
    if result := _object_in(part, "functionResponse", "function_response"):
        return result | {"type": "tool_result"}

    media = _object_in(part, "inlineData", "inline_data", "fileData", "file_data")
    if not media:
        return None
    source = {
        "media_type": first_present(media, "mimeType", "mime_type"),
        "url": first_present(media, "fileUri", "file_uri"),
        "data": media.get("data"),
    }
    return {"type": "file", "source": without_nulls(source)}


def _bedrock_part(part: Json) -> Json | None:
    if len(part) != 1:
        return None
    match part:
        case {"toolUse": dict(call)}:
            return call | {"type": "tool_call"}
        case {"toolResult": dict(result)}:
            return {
                "type": "tool_result",
                "id": result.get("toolUseId"),
                "content": [_bedrock_result_block(block) for block in result["content"]],
                "is_error": result.get("status") == "error",
            }
        case {"reasoningContent": {"redactedContent": data}}:
            return {"type": "redacted_thinking", "data": data}
        case {"reasoningContent": dict(reasoning)}:
            return {"type": "reasoning", **reasoning.get("reasoningText", {})}
        case {"guardContent": {"text": {"text": str(text)}}}:
            return text_part(text)
        case {"image": {"format": str(image_format), "source": {"bytes": str(data)}}}:
            return {"type": "image", "media_type": f"image/{image_format}", "data": data}
        case {"cachePoint": _}:
            return {"type": "cache-point"}
    return None


def _bedrock_result_block(block: Json) -> Json:
    if "json" in block:
        return text_part(as_text(block["json"]))
    return with_type(block)


def _vercel_part(part: Json) -> Json | None:
    if "toolCallId" in part and "toolName" in part:
        return part | {"type": "tool_call"}
    return None


def _object_in(part: Json, *names: str) -> Json | None:
    value = first_present(part, *names)
    return value if isinstance(value, dict) else None
