"""Rewrites any provider's tool definitions in the form of OpenAI's chat API."""

from typing import Any

from learning.errors import RecordError
from learning.formats.parts import Json, first_present, without_nulls
from learning.types.json_values import parse_if_json

_SCHEMA_FIELDS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
)
_GEMINI_TYPES = ("OBJECT", "ARRAY", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "NULL")


def tools_in(request: Json) -> list[Json]:
    """Return the tools of a request. Bedrock and Google's SDKs keep them in a section."""
    for section in (request, request.get("toolConfig"), request.get("config")):
        if isinstance(section, dict) and section.get("tools"):
            return tool_definitions(section["tools"])
    return []


def tool_definitions(tools: Any) -> list[Json]:
    """Rewrite each tool in a list, which may be JSON text, as may each tool."""
    tools = parse_if_json(tools) or []
    if isinstance(tools, dict):
        tools = _listed(tools)
    if isinstance(tools, str):
        raise RecordError("tools: it is text, and not a JSON list.")

    definitions: list[Json] = []
    for tool in map(parse_if_json, tools):
        if not isinstance(tool, dict):
            raise RecordError("tools: each one must be a JSON object.")
        if "function" in tool:
            definitions.append(dict(tool))
        elif functions := first_present(tool, "functionDeclarations", "function_declarations"):
            definitions += map(_definition, functions)
        elif "cachePoint" not in tool:
            definitions.append(_definition(tool.get("toolSpec", tool)))
    return definitions


def with_lower_case_types(schema: Any) -> Any:
    """Return a schema of Gemini's, which names its types in capitals, as a JSON Schema."""
    if isinstance(schema, list):
        return [with_lower_case_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rewritten = {name: with_lower_case_types(value) for name, value in schema.items()}
    if schema.get("type") in _GEMINI_TYPES:
        rewritten["type"] = schema["type"].lower()
    return rewritten


def _listed(tools: Json) -> list[Json]:
    """List a lone tool, or the tools of Vercel's AI SDK, which are kept under their names."""
    are_named = all(isinstance(tool, dict) for tool in tools.values())
    if are_named and "function" not in tools:
        return [{"name": name} | tool for name, tool in tools.items()]
    return [tools]


def _definition(tool: Json) -> Json:
    """Rewrite one tool. A provider's own tool, such as web search, is kept as it came."""
    schema = parse_if_json(first_present(tool, *_SCHEMA_FIELDS))
    is_built_in = tool.get("type", "function") != "function" and schema is None
    if "function" in tool or "name" not in tool or is_built_in:
        return dict(tool)

    match schema:
        case {"json": nested} | {"jsonSchema": nested}:
            schema = parse_if_json(nested)
        case {"type": "OBJECT"}:
            schema = with_lower_case_types(schema)
    function = {
        "name": tool["name"],
        "description": tool.get("description"),
        "parameters": schema,
        "strict": tool.get("strict"),
    }
    return {"type": "function", "function": without_nulls(function)}
