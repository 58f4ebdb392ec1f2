"""The request settings that each convention puts in a span's attributes."""

from learning.formats.parts import Json
from learning.formats.request_settings import parsed_parameters
from learning.types.json_values import parse_if_json

# Where a span has several attributes for one setting, the last one here wins.
_SETTING_OF = {
    # OpenTelemetry GenAI.
    "gen_ai.request.temperature": "temperature",
    "gen_ai.request.top_p": "top_p",
    "gen_ai.request.top_k": "top_k",
    "gen_ai.request.presence_penalty": "presence_penalty",
    "gen_ai.request.frequency_penalty": "frequency_penalty",
    "gen_ai.request.max_tokens": "max_tokens",
    "gen_ai.request.stop_sequences": "stop",
    "gen_ai.request.reasoning.level": "reasoning_effort",
    "gen_ai.openai.request.response_format": "response_format",
    # OpenLLMetry.
    "llm.top_k": "top_k",
    "llm.presence_penalty": "presence_penalty",
    "llm.frequency_penalty": "frequency_penalty",
    "llm.request.repetition_penalty": "repetition_penalty",
    "llm.chat.stop_sequences": "stop",
    "llm.request.reasoning_effort": "reasoning_effort",
    "gen_ai.request.reasoning_effort": "reasoning_effort",
    "gen_ai.request.structured_output_schema": "response_format",
}


def parameters_of(attributes: Json) -> list[Json]:
    """Return the span's descriptions of its request, the most exact first."""
    settings = {
        setting: attributes[name]
        for name, setting in _SETTING_OF.items()
        if attributes.get(name) not in (None, [])
    }
    if attributes.get("gen_ai.output.type") == "json":
        settings.setdefault("response_format", {"type": "json_object"})
    return [
        _json_attribute(attributes, "llm.invocation_parameters"),
        _pydantic_ai_output(attributes),
        parsed_parameters(settings),
    ]


def _json_attribute(attributes: Json, name: str) -> Json:
    value = parse_if_json(attributes.get(name))
    return value if isinstance(value, dict) else {}


def _pydantic_ai_output(attributes: Json) -> Json:
    """Return the `response_format` that Pydantic AI sent.

    Only its native mode sends one. The other modes use a tool or the prompt.
    """
    parameters = _json_attribute(attributes, "model_request_parameters")
    output = parameters.get("output_object")
    if parameters.get("output_mode") != "native" or not isinstance(output, dict):
        return {}
    schema = {"name": output.get("name"), "schema": output.get("json_schema")}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}
