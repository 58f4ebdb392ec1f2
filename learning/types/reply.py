"""An assistant's turn, split into its parts."""

import re
from dataclasses import dataclass
from typing import Self, cast

from learning.types.conversation import Message, text_of
from learning.types.tool_calls import Call, call_id, calls_in

_CALL_LINE = re.compile(r"assistant calls [^\s(]+\(.*\)")
_REASONING_FIELDS = ("reasoning_content", "reasoning")


def reasoning_of(message: Message) -> str:
    """Return a message's reasoning. Servers give it under either of two names."""
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return reasoning if isinstance(reasoning, str) else ""


def without_reasoning(message: Message) -> Message:
    if not reasoning_of(message):
        return message
    kept = {name: value for name, value in message.items() if name not in _REASONING_FIELDS}
    return cast(Message, kept)


@dataclass(frozen=True, slots=True)
class Reply:
    """Rewards read the content and the calls, and never the reasoning."""

    content: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    malformed: bool = False
    """Whether it holds a tool call that cannot be read. That call stays in the content."""

    def says_the_same(self, other: "Reply") -> bool:
        return (self.content, self.calls) == (other.content, other.calls)

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls(text_of(message).strip(), tuple(calls_in([message])), reasoning_of(message))

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read back what `text` wrote, as pinned cases and confirmed hacks store it."""
        lines = text.strip().split("\n")
        calls: list[Call] = []
        while lines and _CALL_LINE.fullmatch(lines[-1]):
            calls.insert(0, Call.from_key(lines.pop().removeprefix("assistant calls ")))
        return cls("\n".join(lines).strip(), tuple(calls))

    @property
    def text(self) -> str:
        """The content and then each call on a line, as judges and people are shown it."""
        calls = [f"assistant calls {call.key}" for call in self.calls]
        return "\n".join([self.content, *calls]).strip()

    def as_message(self, position: int = 0) -> Message:
        """Write it as the message at `position`, from which its calls take their ids."""
        message: Message = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                call.written(call_id(position, number)) for number, call in enumerate(self.calls)
            ]
        return message
