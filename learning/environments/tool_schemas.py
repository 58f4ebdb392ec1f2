"""Tools' definitions: those that were sent, or else what their calls show."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from genson import SchemaBuilder

from learning.types import Conversation
from learning.types.tool_calls import ToolCall, calls_in, functions_in


def inferred_tools(calls: Iterable[ToolCall]) -> list[dict[str, Any]]:
    """An argument is required where every call had it."""
    builders = defaultdict[str, SchemaBuilder](lambda: SchemaBuilder(None))
    for call in calls:
        if call.name and isinstance(call.arguments, dict):
            builders[call.name].add_object(call.arguments)
    return [
        {"type": "function", "function": {"name": name, "parameters": builder.to_schema()}}
        | {"inferred": True}
        for name, builder in sorted(builders.items())
    ]


def tools_for(conversation: Conversation, inferred: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With the project's other tools, or the list would give away which ones the task needs."""
    if conversation.tools:
        return conversation.tools
    known = {function["name"] for function in functions_in(inferred)}
    own = inferred_tools(call for call in calls_in(conversation.messages) if call.name not in known)
    return sorted([*inferred, *own], key=lambda tool: str(tool["function"]["name"]))


def as_offered(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """As a model gets them."""
    return [{key: it for key, it in tool.items() if key != "inferred"} for tool in tools]
