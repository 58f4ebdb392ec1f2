"""Form fields for a corrected tool call, made from the tool's schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from learning.errors import RecordError, UserError
from learning.types import Conversation
from learning.types.json_values import as_text, parse_json, unwrap
from learning.types.tool_calls import ToolCall, functions_in

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    """A JSON Schema type, or empty for any."""
    required: bool = False
    about: str = ""
    options: tuple[Any, ...] = ()

    @property
    def shown_options(self) -> list[str]:
        return [as_text(option) for option in self.options]

    def read(self, text: str) -> Any:
        if self.options:
            if text not in self.shown_options:
                raise UserError(f"{self.name} must be one of {', '.join(self.shown_options)}.")
            return self.options[self.shown_options.index(text)]
        if self.kind == "string":
            return text
        try:
            value = parse_json(text)
        except RecordError:
            value = text
        if self.kind and type(value) not in _TYPES[self.kind]:
            raise UserError(f"{self.name} must be a JSON {self.kind}.")
        return value


def tools_of(conversation: Conversation) -> dict[str, list[Argument]]:
    """A tool that came with no schema gets the arguments with which it was called."""
    tools: dict[str, dict[str, Argument]] = {}
    for function in functions_in(
        [c for m in conversation.messages for c in m.get("tool_calls") or []]
    ):
        seen = tools.setdefault(function["name"], {})
        for name, value in _as_dict(unwrap(function.get("arguments"))).items():
            kind = next((kind for kind, types in _TYPES.items() if type(value) in types), "")
            seen[name] = Argument(name, "number" if kind == "integer" else kind)
    for function in functions_in(conversation.tools):
        schema = _as_dict(function.get("parameters"))
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        tools[function["name"]] = {
            name: _argument(name, _as_dict(described), name in required)
            for name, described in _as_dict(schema.get("properties")).items()
        }
    return {name: list(arguments.values()) for name, arguments in tools.items()}


def typed_call(conversation: Conversation, tool: str, typed: Mapping[str, Any]) -> ToolCall:
    """Return the call with its arguments as text. `typed` has each under `argument.NAME`."""
    if (expected := tools_of(conversation).get(tool)) is None:
        raise UserError(f"This conversation has no tool named {tool}.")
    texts = {
        argument.name: typed.get(f"argument.{argument.name}", "").replace("\r\n", "\n").strip()
        for argument in expected
    }
    return ToolCall(tool, {name: text for name, text in texts.items() if text})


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
    kind = str(schema.get("type")) if str(schema.get("type")) in _TYPES else ""
    options = schema.get("enum") or ([True, False] if kind == "boolean" else [])
    about = as_text(schema.get("description") or "")[:200]
    return Argument(
        name, kind, required, about, tuple(options) if isinstance(options, list) else ()
    )
