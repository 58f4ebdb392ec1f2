"""Ties each tool result to its call, for the formats that give neither an id."""

from typing import Any

from learning.formats.messages.content import OPENAI_ROLES
from learning.formats.parts import Json


def with_linked_tools(messages: list[Json]) -> list[Json]:
    """Give every call an id, and every result the id of its call.

    A made-up id depends on the position alone, so a reply gets the same one in a later call's
    history. A message whose role is the name of a tool that was just called is that tool's result.
    """
    linked = []
    unanswered = _Unanswered([])
    for position, message in enumerate(messages):
        role = message["role"]
        if message.get("tool_calls"):
            calls = _with_ids(message["tool_calls"], position)
            message = message | {"tool_calls": calls}
            unanswered = _Unanswered(calls)
        elif role in ("tool", "function"):
            message = unanswered.answer(message, message.get("name"))
        elif role not in OPENAI_ROLES and unanswered.has_tool(role):
            message = unanswered.answer(message, role)
        linked.append(message)
    return linked


class _Unanswered:
    """The calls of one turn that have no result yet, in order."""

    def __init__(self, calls: list[Json]) -> None:
        self._tool_by_id = {str(call["id"]): _tool_of(call) for call in calls}

    def has_tool(self, tool: str) -> bool:
        return tool in self._tool_by_id.values()

    def answer(self, result: Json, tool: Any) -> Json:
        """Return a result with the id of its call: the first to that tool, or else the first."""
        call_id = result.get("tool_call_id")
        if not call_id and self._tool_by_id:
            to_tool = (known for known, name in self._tool_by_id.items() if tool in (name, None))
            call_id = next(to_tool, next(iter(self._tool_by_id)))
        if not call_id:
            return result
        self._tool_by_id.pop(str(call_id), None)
        return result | {"role": "tool", "tool_call_id": call_id}


def _with_ids(calls: list[Json], position: int) -> list[Json]:
    return [
        call | {"id": call.get("id") or f"call_{position}_{number}"}
        for number, call in enumerate(calls)
    ]


def _tool_of(call: Json) -> Any:
    return call.get("function", call).get("name")
