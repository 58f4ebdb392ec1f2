"""Form fields for a corrected tool call, made from the tool's schema."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from django.utils.text import capfirst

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
_PLAIN_KINDS = {"string": "text", "array": "list"}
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
    columns: tuple["Argument", ...] = ()
    """For a list, the fields of an item. An item that is no object has one, with an empty name."""

    @property
    def columns_json(self) -> str:
        """Return the columns as the page's list editor reads them."""
        columns = [
            {"name": column.name, "kind": column.kind, "options": column.shown_options}
            for column in self.columns
        ]
        return json.dumps(columns)

    @property
    def shown_kind(self) -> str:
        return _PLAIN_KINDS.get(self.kind, self.kind or "any value")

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
        if isinstance(value, list):
            self._check_items(value)
        return value

    def _check_items(self, items: list[Any]) -> None:
        for number, item in enumerate(items, start=1):
            cells = item if isinstance(item, dict) else {"": item}
            for column in self.columns:
                place = f"item {number} of {self.name}"
                cell = cells.get(column.name)
                if cell is None and column.required:
                    raise UserError(f"{column.name} is missing in {place}.")
                if cell is not None and column.kind and type(cell) not in _TYPES[column.kind]:
                    subject = f"{column.name} in {place}" if column.name else capfirst(place)
                    raise UserError(f"{subject} must be a JSON {column.kind}.")


Tools = dict[str, list[Argument]]
"""Each tool's arguments, by the tool's name."""


def tools_in(conversation: Conversation) -> Tools:
    """Return each tool's arguments. One with no schema gets those with which it was called."""
    tools = _arguments_in_calls(conversation)
    for function in functions_in(conversation.tools):
        schema = _as_dict(function.get("parameters"))
        tools[function["name"]] = arguments_in_schema(schema)
    return tools


def merge_tools(preferred: Tools, others: Tools) -> Tools:
    """Add the tools, arguments and list columns that `preferred` lacks."""
    merged = dict(preferred)
    for name, arguments in others.items():
        merged[name] = _merge_arguments([*preferred.get(name, []), *arguments])
    return merged


def _merge_arguments(arguments: Iterable[Argument]) -> list[Argument]:
    """Keep the first argument of each name. A list that was empty takes a later one's columns."""
    by_name: dict[str, Argument] = {}
    for argument in arguments:
        first = by_name.setdefault(argument.name, argument)
        if first.kind == "array" and not first.columns:
            by_name[argument.name] = replace(first, columns=argument.columns)
    return list(by_name.values())


def tools_to_show(tools: Tools) -> list[tuple[str, list[Argument]]]:
    """Return the tools whose fields fit on a page, each with its arguments."""
    shown = []
    controls = 0
    for name, arguments in tools.items():
        needed = 1 + count_controls(arguments)
        if controls + needed <= MAX_CONTROLS:
            controls += needed
            shown.append((name, arguments))
    return shown


def count_controls(fields: Iterable[Argument]) -> int:
    return sum(1 + len(field.options) + count_controls(field.columns) for field in fields)


def _arguments_in_calls(conversation: Conversation) -> Tools:
    calls = []
    for message in conversation.messages:
        calls += message.get("tool_calls") or []

    tools: dict[str, dict[str, Argument]] = {}
    for function in functions_in(calls):
        arguments = tools.setdefault(function["name"], {})
        values = object_in(function.get("arguments")) or {}
        for name, value in values.items():
            arguments[name] = Argument(name=name, kind=kind_of(value), columns=_columns_in(value))
    return {tool: list(arguments.values()) for tool, arguments in tools.items()}


def _columns_in(value: Any) -> tuple[Argument, ...]:
    """Return the fields that a recorded list's items have. One of mixed types takes any value."""
    kinds_by_name: dict[str, set[str]] = {}
    for item in value if isinstance(value, list) else []:
        cells = item if isinstance(item, dict) else {"": item}
        for name, cell in cells.items():
            kinds_by_name.setdefault(name, set()).add(kind_of(cell))
    return tuple(
        Argument(name=name, kind=kinds.pop() if len(kinds) == 1 else "")
        for name, kinds in kinds_by_name.items()
    )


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
    properties = _as_dict(schema.get("properties"))
    return [
        replace(argument, columns=_columns_in_schema(_as_dict(properties[argument.name])))
        for argument in _plain_arguments(schema)
    ]


def _plain_arguments(schema: dict[str, Any]) -> list[Argument]:
    required = schema.get("required")
    required_names = {str(name) for name in required} if isinstance(required, list) else set()
    properties = _as_dict(schema.get("properties"))
    return [
        _argument(name, _as_dict(property_schema), required=name in required_names)
        for name, property_schema in properties.items()
    ]


def typed_call(tools: Tools, tool: str, typed: Mapping[str, Any]) -> ToolCall:
    """Return the call with its arguments as text. `typed` has each under `argument.NAME`."""
    arguments = tools.get(tool)
    if arguments is None:
        raise UserError(f"This conversation has no tool named {tool}.")

    texts = {}
    for argument in arguments:
        text = typed.get(f"argument.{argument.name}", "")
        text = text.replace("\r\n", "\n").strip()
        if text:
            texts[argument.name] = text
    return ToolCall(tool, texts)


def checked_call(tools: Tools, typed: ToolCall) -> dict[str, Any]:
    """Return a typed call with each argument read as its schema says, or refuse it."""
    arguments = {}
    for argument in tools[typed.name]:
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


def _columns_in_schema(schema: dict[str, Any]) -> tuple[Argument, ...]:
    """Return the fields of a list's items. A list within an item is edited as JSON."""
    items = _as_dict(schema.get("items"))
    if "properties" in items:
        return tuple(_plain_arguments(items))
    if items and items.get("type") != "object":
        return (_argument("", items, required=False),)
    return ()
