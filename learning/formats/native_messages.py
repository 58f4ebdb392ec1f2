"""Checks the messages of a native record, and brings them into the form that is stored."""

from learning.formats.parts import Json, is_list_of_objects
from learning.types.json_values import as_text

ROLES = ("system", "developer", "user", "assistant", "tool", "function")

# With one of these, a message is another SDK's, though its role and content may be the chat API's.
_SDK_FIELDS = frozenset(
    {"parts", "toolCalls", "toolCallId", "toolInvocations", "additional_kwargs"}
)
_OTHER_CONTENT_FIELDS = ("tool_calls", "function_call", "refusal", "reasoning_content", "audio")
_PLAIN_FIELDS = frozenset({"role", "content", "tool_call_id"})
_MEDIA_PARTS = ("image_url", "input_audio", "audio_url", "video_url", "file", "refusal")


def is_chat_message(message: object) -> bool:
    """Tell whether a message is meant for OpenAI's chat API, and so needs no rewriting."""
    if not isinstance(message, dict) or not _SDK_FIELDS.isdisjoint(message):
        return False
    if str(message.get("role")).strip().lower() not in ROLES:
        return False

    calls = message.get("tool_calls")
    if isinstance(calls, str) and calls.startswith("["):
        return False
    if calls and is_list_of_objects(calls) and any("name" in call for call in calls):
        return False

    if "content" not in message:
        has_only_speaker = message.keys() <= {"role", "name", "tool_call_id"}
        return has_only_speaker or any(name in message for name in _OTHER_CONTENT_FIELDS)
    content = message["content"]
    if isinstance(content, list):
        return all(map(_is_chat_part, content))
    return isinstance(content, str | None) or message["role"] != "tool"


def _is_chat_part(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    kind = part.get("type")
    if kind == "text":
        return isinstance(part.get("text"), str)
    return kind in _MEDIA_PARTS and kind in part


def normalise_message(message: Json) -> Json:
    """Return a message with its role in lower case, and its calls' arguments as text.

    It is a pydantic validator, and so raises a ValueError for a message that is not valid.
    """
    # Most messages are plain text, and each call of an agent brings all of them again.
    is_plain = message.keys() <= _PLAIN_FIELDS and type(message.get("content")) is str
    if is_plain and message.get("role") in ROLES:
        return message

    role = str(message.get("role")).strip().lower()
    if role not in ROLES:
        raise ValueError(f"role must be one of {', '.join(ROLES)}, not {role[:30]!r}")

    content = message.get("content")
    if not isinstance(content, str | None) and not is_list_of_objects(content):
        raise ValueError("content must be text, a list of parts, or null")
    if not isinstance(message.get("refusal"), str | None):
        raise ValueError("refusal must be text or null")

    normalised = message | {"role": role}
    if calls := message.get("tool_calls"):
        if not is_list_of_objects(calls):
            raise ValueError("tool_calls must be a list of objects")
        normalised["tool_calls"] = [_with_arguments_as_text(call) for call in calls]
    return normalised


def _with_arguments_as_text(call: Json) -> Json:
    function = call.get("function")
    if not (isinstance(function, dict) and "arguments" in function):
        return call
    function = function | {"arguments": as_text(function["arguments"])}
    return call | {"function": function}
