"""Tool calls and their results, as they stand in conversations."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from learning.types.conversation import Conversation, Message
from learning.types.json_values import as_text, parse_if_json


@dataclass(frozen=True)
class ToolCall:
    """A call to a tool, without the id that it has in a message."""

    name: str
    arguments: Any
    """A JSON object, or the text that the model wrote if that cannot be parsed."""

    @classmethod
    def of(cls, openai_call: dict[str, Any]) -> "ToolCall":
        """Read one item of a message's `tool_calls`."""
        function = openai_call.get("function")
        if not isinstance(function, dict):
            function = {}
        return cls(
            name=str(function.get("name") or ""),
            arguments=parse_if_json(function.get("arguments") or {}),
        )

    @classmethod
    def from_key(cls, key: str) -> "ToolCall":
        """Read back a call from its `key`."""
        name, _, arguments = key.partition("(")
        return cls(name, parse_if_json(arguments.removesuffix(")")))

    @cached_property
    def key(self) -> str:
        """Return `name(arguments)`, the same however the arguments were spaced and ordered."""
        arguments = json.dumps(self.arguments, sort_keys=True, ensure_ascii=False)
        return f"{self.name}({arguments})"

    def as_openai_call(self, tool_call_id: str) -> dict[str, Any]:
        """Return the call as an item of a message's `tool_calls`."""
        return {
            "id": tool_call_id,
            "type": "function",
            "function": {"name": self.name, "arguments": as_text(self.arguments)},
        }


@dataclass(frozen=True)
class RecordedCall:
    """A tool call in a recorded conversation, with the result that it got there."""

    call: ToolCall
    result: Message
    writes_before: int
    """How many writes came before it. A write may change what the same call returns."""
    last: bool
    """Whether the conversation ended on it, as it does on a hand-over."""


def call_id(position: int, number: int = 0) -> str:
    """Make an id for a call of the message at `position`.

    It has nine characters, which Mistral's templates require.
    """
    return f"call{position % 1000:03}{number % 100:02}"


def calls_in(messages: Sequence[Message]) -> list[ToolCall]:
    """Return the tool calls of all the messages, in order."""
    calls = []
    for message in messages:
        for call in message.get("tool_calls") or ():
            calls.append(ToolCall.of(call))
    return calls


def answered_calls(messages: Sequence[Message]) -> Iterator[tuple[int, ToolCall, int]]:
    """Yield each call that has a result, between its own position and the result's position.

    A result whose id matches no call answers the first call that is still unanswered.
    """
    turn = 0
    unanswered: list[dict[str, Any]] = []
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            turn = position
            unanswered = list(message.get("tool_calls") or ())
        elif message["role"] == "tool" and unanswered:
            ids = [call.get("id") for call in unanswered]
            answered_id = message.get("tool_call_id")
            index = ids.index(answered_id) if answered_id in ids else 0
            yield turn, ToolCall.of(unanswered.pop(index)), position


def functions_in(tools_or_calls: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the `function` object of each tool definition or call that has a named one."""
    functions = []
    for item in tools_or_calls:
        if not isinstance(item, dict):
            continue
        function = item.get("function")
        if isinstance(function, dict) and isinstance(function.get("name"), str):
            functions.append(function)
    return functions


def uses_tools(conversation: Conversation) -> bool:
    """Tell whether a conversation offers a tool or calls one."""
    if conversation.tools:
        return True
    return any(message.get("tool_calls") for message in conversation.messages)
