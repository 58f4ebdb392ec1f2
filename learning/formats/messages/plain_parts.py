"""Reads the parts of a message that are text, reasoning or an image."""

from typing import Any

from learning.errors import RecordError
from learning.formats.errors import describe_shape
from learning.formats.parts import Json, first_present, text_part
from learning.types.json_values import as_text

TEXT_PARTS = ("text", "input_text", "output_text")
REASONING_PARTS = (
    "thinking",
    "reasoning",
    "reasoning_content",
    "redacted_thinking",
    "redacted-reasoning",
    "Microsoft.Extensions.AI.TextReasoningContent",
)
REASONING_FIELDS = ("reasoning_content", "thinking_blocks", "reasoning_items")
"""The fields of a chat message that hold its reasoning."""

_IMAGE_PARTS = ("image", "input_image", "image-url", "image_url")
_TEXT_FIELDS = ("text", "content", "value")
_THOUGHT_FIELDS = ("thinking", "reasoning", "reasoning_content", *_TEXT_FIELDS, "summary")
_CHAT_PARTS = ("text", "image_url", "input_audio", "audio_url", "video_url", "file", "refusal")


def unknown_part(value: Any) -> Json:
    """Hold a value that was not understood as a part that is not text, so that it never trains."""
    return {"type": "unknown", "value": value}


def has_unknown_parts(message: Json) -> bool:
    """Tell whether a message has a part of a kind that is neither text nor a file."""
    content = message.get("content")
    if not isinstance(content, list):
        return False
    return any(part.get("type") not in _CHAT_PARTS for part in content)


def content_part(part: Any) -> Json:
    """Rewrite a text or an image as OpenAI's chat API has it, and keep any other part."""
    if isinstance(part, list):
        return unknown_part(part)
    if not isinstance(part, dict):
        return text_part(as_text(part))
    if part.get("type") in TEXT_PARTS:
        return text_part(_text_in(part))
    if url := _image_url(part):
        return {"type": "image_url", "image_url": {"url": url}}
    return part


def reasoning_in(value: Any) -> str:
    """Return the text of reasoning, which SDKs nest in parts and in lists of parts."""
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(reasoning_in, value)))
    if isinstance(value, dict):
        texts = (reasoning_in(value.get(name)) for name in _THOUGHT_FIELDS)
        return next(filter(None, texts), "")
    return value if isinstance(value, str) else ""


def signed_reasoning(part: Json) -> Json:
    """Return the field that keeps reasoning which its provider wants back, as LiteLLM names it."""
    if part.get("encrypted_content"):
        return {"reasoning_items": [part]}
    if part["type"] == "redacted_thinking":
        return {"thinking_blocks": [part]}
    if signature := part.get("signature"):
        block = {"type": "thinking", "thinking": reasoning_in(part), "signature": signature}
        return {"thinking_blocks": [block]}
    return {}


def simplest_content(parts: list[Json]) -> str | list[Json] | None:
    """Return a lone text part as a string, and no parts as None. Empty texts are left out."""
    parts = [part for part in parts if part != text_part("")] or parts[:1]
    if len(parts) == 1 and parts[0].get("type") == "text":
        return str(parts[0]["text"])
    return parts or None


def _text_in(part: Json) -> str:
    text = first_present(part, *_TEXT_FIELDS)
    if isinstance(text, dict) and "annotations" in text:
        # OpenAI's Assistants API.
        text = text["value"]
    if part.keys().isdisjoint(_TEXT_FIELDS) or isinstance(text, dict | list):
        raise RecordError(f"A text part has no text: it is {describe_shape(part)}.")
    return "" if text is None else as_text(text)


def _image_url(part: Json) -> str | None:
    """Return the address of the image in a part, which is a data URL if the image is inline."""
    source = part.get("source")
    if not isinstance(source, dict):
        source = part
    media_type = str(
        first_present(source, "media_type", "mime_type", "mediaType", "mimeType") or ""
    )
    is_image = (
        part.get("type") in _IMAGE_PARTS
        or part.get("modality") == "image"
        or media_type.startswith("image/")
    )
    if not is_image:
        return None

    url = first_present(source, "url", "uri", "image_url", "image", "value")
    if isinstance(url, str):
        return url
    data = first_present(source, "data", "content", "base64")
    if not isinstance(data, str):
        return None
    if data.startswith(("data:", "https://", "http://")):
        return data
    return f"data:{media_type or 'image/png'};base64,{data}"
