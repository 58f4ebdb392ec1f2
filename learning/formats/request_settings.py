"""Reads request settings under every provider's names, and gives them those of OpenAI's chat API.

One reader serves all formats, because proxies and tracing tools pass on whichever names their
caller used.
"""

from collections.abc import Iterable
from typing import Any

from learning.errors import RecordError
from learning.formats.parts import EMPTY_VALUES, Json, first_present, without_empty, without_keys
from learning.formats.tools import with_lower_case_types
from learning.types import RequestSettings
from learning.types.json_values import parse_if_json, storable

CHAT_NAMES = frozenset(
    {*RequestSettings.model_fields, "max_completion_tokens", "structured_outputs"}
)
"""The fields of a chat request that vLLM reads as settings."""

# Where a request has several names for one setting, the last one here wins.
_OUR_NAME = {
    "topP": "top_p",
    "topK": "top_k",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
    "maxTokens": "max_tokens",
    "maxOutputTokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stopSequences": "stop",
    "stop_sequences": "stop",
    "responseFormat": "response_format",
    "toolChoice": "tool_choice",
    **{name: name for name in RequestSettings.model_fields},
    "max_completion_tokens": "max_tokens",
}
_SECTIONS = ("text", "reasoning", "thinking", "output_config", "structured_outputs")
# These hold settings under the same names as the request itself does.
_GROUPS = ("generationConfig", "generation_config", "inferenceConfig", "extra_body")
SETTING_FIELDS = frozenset({*_OUR_NAME, *_SECTIONS, *_GROUPS, "output_format", "toolConfig"})
"""The fields of a request to any provider that may hold a setting."""
_KNOWN_FIELDS = SETTING_FIELDS | {"contents"}
_GEMINI_SCHEMA_FIELDS = (
    "responseJsonSchema",
    "response_json_schema",
    "responseSchema",
    "response_schema",
)
_TOOL_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}
_FORMAT_TYPES = ("text", "json", "json_object", "json_schema", "structural_tag")
# Langfuse writes these for a request with no `max_tokens`.
_NO_LIMIT = (float("inf"), "inf", "Infinity")


def read_settings(requests: Iterable[Any], warnings: set[str]) -> RequestSettings | None:
    """Read one call's settings from its descriptions, of which the most exact comes first.

    A value that is not valid is left out, and is named in `warnings`.
    """
    settings = None
    for request in requests:
        if isinstance(request, dict) and not _KNOWN_FIELDS.isdisjoint(request):
            settings = merged_settings(settings, _read_request(request, warnings))
    return settings


def read_strict_settings(request: Json) -> RequestSettings:
    """Read the settings of a request that is to be served, and refuse one that is not valid."""
    settings = _read_request(request, warnings=set()) or RequestSettings()
    for name in _under_our_names(request):
        if getattr(settings, name) is None:
            sent_names = [sent for sent in request if _OUR_NAME.get(sent) == name]
            field = sent_names[0] if sent_names else f"The request's {name}"
            raise RecordError(f"{field}: this is not a value that a chat model takes.")
    return settings


def merged_settings(
    preferred: RequestSettings | None, other: RequestSettings | None
) -> RequestSettings | None:
    """Combine two reports of one request. Where both give a setting, `preferred` wins."""
    if preferred is None or other is None or preferred == other:
        return preferred or other

    missing = {}
    for name, value in other:
        if getattr(preferred, name) is None:
            missing[name] = value
    # Some instrumentation says that the reply is JSON, and leaves out the schema.
    if preferred.response_format == {"type": "json_object"} and other.json_schema:
        missing["response_format"] = other.response_format
    return preferred.model_copy(update=missing)


def chat_fields(request: Json) -> Json:
    """Return the settings of a request that goes to vLLM, which ignores other providers' names."""
    return {name: value for name, value in request.items() if name in CHAT_NAMES}


def parsed_parameters(parameters: Any) -> Json:
    """Parse a tracing tool's parameters, which may be JSON text, as may each of their values."""
    parameters = parse_if_json(parameters)
    if not isinstance(parameters, dict):
        return {}
    return {name: parse_if_json(value) for name, value in parameters.items()}


def _read_request(request: Json, warnings: set[str]) -> RequestSettings | None:
    """Return one request's valid settings, or None if it has none."""
    given = _under_our_names(request)
    if not given:
        return None

    converted = {}
    for name, value in given.items():
        try:
            converted[name] = storable(_in_chat_form(name, value), warnings)
        except RecordError:
            continue
    settings = RequestSettings.of(converted)

    invalid = [name for name in given if getattr(settings, name) is None]
    for name in invalid:
        warnings.add(f"The request's {name} is not valid, and was left out.")
    return settings if len(invalid) < len(given) else None


def _under_our_names(request: Json) -> Json:
    """Return the settings that a request gives, under the names of `RequestSettings`."""
    if "contents" in request:
        # Google's SDKs take the settings in `config`, a name that means other things elsewhere.
        request = request | _section(request, "config")
    for name in _GROUPS:
        request = request | _section(request, name)
    given = _from_sections(request) | _from_gemini_and_bedrock(request)
    for name, our_name in _OUR_NAME.items():
        if name in request and request[name] not in EMPTY_VALUES:
            given[our_name] = request[name]

    # These two say the same as leaving the setting out.
    if given.get("max_tokens") in _NO_LIMIT:
        del given["max_tokens"]
    if given.get("response_format") in ("text", {"type": "text"}):
        del given["response_format"]
    return given


def _from_sections(request: Json) -> Json:
    """Return the settings that OpenAI Responses, Anthropic and vLLM keep in nested objects."""
    output_config = _section(request, "output_config")
    response_format = (
        _section(request, "text").get("format")
        or output_config.get("format")
        or _section(request, "output_format")
        or parse_if_json(_section(request, "structured_outputs").get("json"))
    )
    given = {
        "response_format": response_format,
        "reasoning_effort": _section(request, "reasoning").get("effort"),
    }

    thinking = _section(request, "thinking").get("type")
    if thinking in ("enabled", "adaptive"):
        given["chat_template_kwargs"] = {"enable_thinking": True}
        # Anthropic's effort does not turn thinking on, as `reasoning_effort` would.
        given["reasoning_effort"] = output_config.get("effort")
    elif thinking == "disabled":
        given["chat_template_kwargs"] = {"enable_thinking": False}

    disables_parallel = _section(request, "tool_choice").get("disable_parallel_tool_use")
    if isinstance(disables_parallel, bool):
        given["parallel_tool_calls"] = not disables_parallel
    return without_empty(given)


def _from_gemini_and_bedrock(request: Json) -> Json:
    """Return the response format and the tool choice, which these two give in their own ways."""
    given: Json = {}
    if first_present(request, "responseMimeType", "response_mime_type") == "application/json":
        schema = first_present(request, *_GEMINI_SCHEMA_FIELDS)
        given["response_format"] = {"type": "json", "schema": with_lower_case_types(schema)}

    match first_present(request, "toolConfig", "tool_config"):
        case {"toolChoice": {"tool": {"name": name}}}:
            given["tool_choice"] = {"type": "tool", "name": name}
        case {"toolChoice": dict(modes)} if modes:
            given["tool_choice"] = next(iter(modes))
        case {"functionCallingConfig": {"mode": str(mode)}}:
            given["tool_choice"] = mode.lower()
        case {"function_calling_config": {"mode": str(mode)}}:
            given["tool_choice"] = mode.lower()
    return given


def _section(request: Json, name: str) -> Json:
    """Return the nested object of this name, or an empty one."""
    section = request.get(name)
    return section if isinstance(section, dict) else {}


def _in_chat_form(name: str, value: Any) -> Any:
    """Return the value as a chat request has it, or None if a chat request has no such value."""
    if name == "response_format":
        return _response_format(value)
    if name == "tool_choice":
        return _tool_choice(value)
    if name == "stop" and isinstance(value, list) and "" in value:
        return None
    return value


def _response_format(value: Any) -> Json | None:
    """Rewrite any provider's way of asking for JSON as the chat API's `response_format`."""
    if isinstance(value, str):
        value = {"type": value}
    if not isinstance(value, dict):
        return None

    kind = value.get("type")
    if kind == "json_schema":
        # Only the chat API nests the schema and its name under `json_schema`.
        return _json_schema_format(_section(value, "json_schema") or value)
    if kind == "json":
        return _json_schema_format(value) or {"type": "json_object"}
    if kind in _FORMAT_TYPES:
        return value

    # Tracing tools keep the schema alone.
    if kind in ("object", "array") or "properties" in value or "$ref" in value:
        return _json_schema_format({"schema": value})
    return None


def _json_schema_format(description: Json) -> Json | None:
    """Build the chat API's `response_format` from an object that has a `schema`."""
    if not isinstance(description.get("schema"), dict):
        return None
    fields = without_keys(description, ("type",))
    if not fields.get("name"):
        # The chat API requires a name, and Anthropic's has none.
        fields["name"] = "response"
    return {"type": "json_schema", "json_schema": fields}


def _tool_choice(value: Any) -> str | Json | None:
    """Rewrite any provider's `tool_choice` as a mode, or as the one function to call."""
    if isinstance(value, str):
        value = {"type": value}
    if not isinstance(value, dict):
        return None

    kind = value.get("type")
    if kind not in ("function", "tool"):
        return _TOOL_MODES.get(str(kind))

    function = _section(value, "function") or value
    name = first_present(function, "name", "toolName")
    if not isinstance(name, str):
        return None
    return {"type": "function", "function": {"name": name}}
