"""Form fields for a corrected tool call, made from the tool's schema."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from learning.errors import RecordError, UserError
from learning.types import Conversation
from learning.types.json_values import as_text, parse_if_json, parse_json, storable
from learning.types.tool_calls import ToolCall, functions_in

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}
_MAX_DESCRIPTION_LENGTH = 200
MAX_CONTROLS = 10_000
"""The most fields and options that a page has for tools, and again for JSON replies."""


@dataclass(frozen=True)
class Argument:
    """One argument of a tool, as a form field."""

    name: str
    kind: str
    """A JSON Schema type, or empty for any."""
    required: bool = False
    description: str = ""
    options: tuple[Any, ...] = ()

    @property
    def shown_options(self) -> list[str]:
        return [as_text(option) for option in self.options]

    def read(self, text: str) -> Any:
        """Return the value that the typed text stands for. Raise UserError if it does not fit."""
        if self.options:
            if text not in self.shown_options:
                raise UserError(f"{self.name} must be one of {', '.join(self.shown_options)}.")
            return self.options[self.shown_options.index(text)]
        if self.kind == "string":
            return text
        try:
            value = storable(parse_json(text), set())
        except RecordError:
            value = text
        if self.kind and type(value) not in _TYPES[self.kind]:
            raise UserError(f"{self.name} must be a JSON {self.kind}.")
        return value


def tools_of(conversation: Conversation) -> dict[str, list[Argument]]:
    """Return each tool's arguments. One with no schema gets those with which it was called."""
    tools = _arguments_in_calls(conversation)
    for function in functions_in(conversation.tools):
        schema = _as_dict(function.get("parameters"))
        tools[function["name"]] = arguments_in_schema(schema)
    return tools


def tools_to_show(conversation: Conversation) -> list[tuple[str, list[Argument]]]:
    """Return the tools whose fields fit on a page, each with its arguments."""
    shown = []
    controls = 0
    for name, arguments in tools_of(conversation).items():
        needed = 1 + count_controls(arguments)
        if controls + needed <= MAX_CONTROLS:
            controls += needed
            shown.append((name, arguments))
    return shown


def count_controls(fields: Iterable[Argument]) -> int:
    return sum(1 + len(field.options) for field in fields)


def _arguments_in_calls(conversation: Conversation) -> dict[str, list[Argument]]:
    calls = []
    for message in conversation.messages:
        calls += message.get("tool_calls") or []

    tools: dict[str, dict[str, Argument]] = {}
    for function in functions_in(calls):
        arguments = tools.setdefault(function["name"], {})
        values = object_in(function.get("arguments")) or {}
        for name, value in values.items():
            arguments[name] = Argument(name=name, kind=kind_of(value))
    return {tool: list(arguments.values()) for tool, arguments in tools.items()}


def object_in(text: Any) -> dict[str, Any] | None:
    """Return the JSON object that a text holds, or None if it holds none that a form can show.

    An escape can stand for half of a character, which no page or database can hold.
    """
    try:
        value = storable(parse_if_json(text), set())
    except RecordError:
        return None
    return value if isinstance(value, dict) else None


def kind_of(value: Any) -> str:
    """Return a value's JSON Schema type, or an empty string if it has none."""
    for kind, types in _TYPES.items():
        if type(value) in types:
            # One whole number does not show that the argument must be one.
            return "number" if kind == "integer" else kind
    return ""


def arguments_in_schema(schema: dict[str, Any]) -> list[Argument]:
    """Return a form field for each property of an object's schema."""
    required = schema.get("required")
    required_names = {str(name) for name in required} if isinstance(required, list) else set()
    properties = _as_dict(schema.get("properties"))
    return [
        _argument(name, _as_dict(property_schema), required=name in required_names)
        for name, property_schema in properties.items()
    ]


def typed_call(conversation: Conversation, tool: str, typed: Mapping[str, Any]) -> ToolCall:
    """Return the call with its arguments as text. `typed` has each under `argument.NAME`."""
    arguments = tools_of(conversation).get(tool)
    if arguments is None:
        raise UserError(f"This conversation has no tool named {tool}.")

    texts = {}
    for argument in arguments:
        text = typed.get(f"argument.{argument.name}", "")
        text = text.replace("\r\n", "\n").strip()
        if text:
            texts[argument.name] = text
    return ToolCall(tool, texts)


def checked_call(conversation: Conversation, typed: ToolCall) -> dict[str, Any]:
    """Return a typed call with each argument read as its schema says, or refuse it."""
    arguments = {}
    for argument in tools_of(conversation)[typed.name]:
        if argument.name in typed.arguments:
            arguments[argument.name] = argument.read(typed.arguments[argument.name])
        elif argument.required:
            raise UserError(f"{typed.name} needs {argument.name}.")
    return {"name": typed.name, "arguments": arguments}


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _argument(name: str, schema: dict[str, Any], required: bool) -> Argument:
    kind = str(schema.get("type"))
    if kind not in _TYPES:
        kind = ""
    options = schema.get("enum")
    if not options and kind == "boolean":
        options = [True, False]

    description = as_text(schema.get("description") or "")
    return Argument(
        name=name,
        kind=kind,
        required=required,
        description=description[:_MAX_DESCRIPTION_LENGTH],
        options=tuple(options) if isinstance(options, list) else (),
    )
