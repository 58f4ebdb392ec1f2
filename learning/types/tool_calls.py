"""Tool calls and their results, as they stand in conversations."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from learning.types.conversation import Conversation, Message
from learning.types.json_values import as_text, unwrap


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Any
    """An object, or else what the model wrote."""

    @classmethod
    def of(cls, written: dict[str, Any]) -> "ToolCall":
        function = written.get("function")
        function = function if isinstance(function, dict) else {}
        return cls(str(function.get("name") or ""), unwrap(function.get("arguments") or {}))

    @classmethod
    def from_key(cls, key: str) -> "ToolCall":
        name, _, arguments = key.partition("(")
        return cls(name, unwrap(arguments.removesuffix(")")))

    @cached_property
    def key(self) -> str:
        """The same for the same call, however it was spaced and ordered."""
        return f"{self.name}({json.dumps(self.arguments, sort_keys=True, ensure_ascii=False)})"

    def written(self, name: str) -> dict[str, Any]:
        function = {"name": self.name, "arguments": as_text(self.arguments)}
        return {"id": name, "type": "function", "function": function}


def call_id(position: int, number: int = 0) -> str:
    """For the calls of the message at `position`. Mistral's templates want nine characters."""
    return f"call{position % 1000:03}{number % 100:02}"


def calls_in(messages: Sequence[Message]) -> list[ToolCall]:
    return [ToolCall.of(call) for message in messages for call in message.get("tool_calls") or ()]


def answered_calls(messages: Sequence[Message]) -> Iterator[tuple[int, ToolCall, int]]:
    """The position of each call that has a result, the call, and its result's position."""
    waiting = list[tuple[int, dict[str, Any]]]()
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            waiting = [(position, call) for call in message.get("tool_calls") or ()]
        elif message["role"] == "tool" and waiting:
            ids = [call.get("id") for _, call in waiting]
            named = message.get("tool_call_id")
            turn, call = waiting.pop(ids.index(named) if named in ids else 0)
            yield turn, ToolCall.of(call), position


def functions_in(owners: Sequence[Any]) -> list[dict[str, Any]]:
    """Of tools' definitions, or of calls."""
    found = (owner.get("function") for owner in owners if isinstance(owner, dict))
    return [it for it in found if isinstance(it, dict) and isinstance(it.get("name"), str)]


def uses_tools(conversation: Conversation) -> bool:
    return bool(conversation.tools) or any(
        message.get("tool_calls") for message in conversation.messages
    )


@dataclass(frozen=True)
class RecordedCall:
    call: ToolCall
    result: Message
    writes_before: int
    """A write may have changed what the same call gives."""
    last: bool
    """Whether the conversation ended on it, as it does on a hand-over."""
