"""An assistant's turn, split into its parts."""

import re
from dataclasses import dataclass, field
from typing import Self, cast

from learning.types.conversation import Message, text_of
from learning.types.tool_calls import ToolCall, call_id, calls_in

_CALL_PREFIX = "assistant calls "
_CALL_LINE = re.compile(_CALL_PREFIX + r"[^\s(]+\(.*\)")
_THINK_BLOCK = re.compile(r"<think>(.*?)(?:</think>|\Z)", re.DOTALL)
_REASONING_FIELDS = ("reasoning_content", "reasoning")


def reasoning_of(message: Message) -> str:
    """Return a message's reasoning. Servers give it under either of two names."""
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return reasoning if isinstance(reasoning, str) else ""


def without_reasoning(message: Message) -> Message:
    """Return a message without its reasoning fields."""
    if not reasoning_of(message):
        return message
    fields = dict(message)
    for name in _REASONING_FIELDS:
        fields.pop(name, None)
    return cast(Message, fields)


@dataclass(frozen=True, slots=True)
class Reply:
    """One turn of the assistant: its text, its tool calls and its reasoning.

    Rewards read the content and the calls, and never the reasoning.
    """

    content: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    malformed: bool = False
    """Whether it holds a tool call that cannot be read. That call stays in the content."""
    had_think_block: bool = field(default=False, compare=False)
    """Whether its reasoning came inside its text, where the application would have seen it."""

    def says_the_same(self, other: "Reply") -> bool:
        """Tell whether two replies have the same content and calls, whatever their reasoning."""
        return self.content == other.content and self.calls == other.calls

    @classmethod
    def of(cls, message: Message) -> Self:
        """Read a message. A server with no reasoning parser leaves a think block in its text."""
        content = text_of(message).strip()
        calls = tuple(calls_in([message]))
        reasoning = reasoning_of(message)

        think_block = None if reasoning else _THINK_BLOCK.match(content)
        if think_block is None:
            return cls(content, calls, reasoning)
        return cls(
            content=content[think_block.end() :].strip(),
            calls=calls,
            reasoning=think_block[1].strip(),
            had_think_block=True,
        )

    @classmethod
    def of_content(cls, text: str) -> Self:
        """Read a reply's text as it stands in a message, or in a correction that copies one."""
        return cls.of({"role": "assistant", "content": text})

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read back what `text` wrote, as pinned cases and confirmed hacks store it."""
        lines = text.strip().split("\n")
        calls: list[ToolCall] = []
        while lines and _CALL_LINE.fullmatch(lines[-1]):
            key = lines.pop().removeprefix(_CALL_PREFIX)
            calls.insert(0, ToolCall.from_key(key))
        return cls("\n".join(lines).strip(), tuple(calls))

    @property
    def text(self) -> str:
        """Return the content and then each call on a line, as judges and people are shown it."""
        call_lines = [_CALL_PREFIX + call.key for call in self.calls]
        return "\n".join([self.content, *call_lines]).strip()

    def as_message(self, position: int = 0) -> Message:
        """Return the reply as the message at `position`, from which its calls take their ids."""
        message: Message = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                call.as_openai_call(call_id(position, number))
                for number, call in enumerate(self.calls)
            ]
        return message
