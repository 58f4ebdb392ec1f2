"""Small helpers for the JSON that every reader takes apart and builds."""

from collections.abc import Collection, Iterable
from typing import Any, TypeGuard

from learning.types.json_values import as_text

Json = dict[str, Any]

EMPTY_VALUES: tuple[Any, ...] = (None, "", [], {})

_TOKEN_COUNT_NAMES = {
    "prompt_tokens": (
        "prompt_tokens",
        "input_tokens",
        "input",
        "promptTokens",
        "inputTokens",
        "promptTokenCount",
        "prompt_token_count",
    ),
    "completion_tokens": (
        "completion_tokens",
        "output_tokens",
        "output",
        "completionTokens",
        "outputTokens",
        "candidatesTokenCount",
        "candidates_token_count",
    ),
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
        "id": as_text(call_id or ""),
        "type": "function",
        "function": {"name": name, "arguments": arguments_text},
    }


def usage_of(counts: Json | None) -> Json:
    """Return token counts under OpenAI's chat names. The provider's other counts are kept."""
    usage = without_nulls(counts or {})
    for openai_name, names in _TOKEN_COUNT_NAMES.items():
        for name in names:
            if name in usage:
                usage[openai_name] = usage.pop(name)
                break
    return usage
