"""Tools' definitions: those that were sent, or else what their calls show."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from genson import SchemaBuilder

from learning.types import Conversation
from learning.types.tool_calls import ToolCall, calls_in, functions_in


def inferred_tools(calls: Iterable[ToolCall]) -> list[dict[str, Any]]:
    """Infer each tool's definition from its calls. An argument that every call had is required."""
    builders = defaultdict[str, SchemaBuilder](lambda: SchemaBuilder(None))
    for call in calls:
        if call.name and isinstance(call.arguments, dict):
            builders[call.name].add_object(call.arguments)

    return [
        {
            "type": "function",
            "function": {"name": name, "parameters": builder.to_schema()},
            "inferred": True,
        }
        for name, builder in sorted(builders.items())
    ]


def tools_for(conversation: Conversation, inferred: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the tools that the conversation was sent with, or else inferred ones.

    All of the project's inferred tools are listed, or the list would give away which ones the
    task needs.
    """
    if conversation.tools:
        return conversation.tools

    known_names = {function["name"] for function in functions_in(inferred)}
    other_calls = [call for call in calls_in(conversation.messages) if call.name not in known_names]
    tools = inferred + inferred_tools(other_calls)
    return sorted(tools, key=lambda tool: str(tool["function"]["name"]))


def without_inferred_mark(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the tools as a model gets them, without the mark on inferred ones."""
    return [{key: value for key, value in tool.items() if key != "inferred"} for tool in tools]
