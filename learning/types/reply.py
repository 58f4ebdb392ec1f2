"""An assistant's turn, split into its parts."""

from dataclasses import dataclass
from typing import Self

from learning.types.conversation import Message, text_of
from learning.types.tool_calls import Call, call_id, calls_in


def reasoning_of(message: Message) -> str:
    """Return a message's reasoning. Servers give it under either of two names."""
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return reasoning if isinstance(reasoning, str) else ""


@dataclass(frozen=True, slots=True)
class Reply:
    """Rewards read the content and the calls, and never the reasoning."""

    content: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    malformed: bool = False
    """Whether it holds a tool call that cannot be read. That call stays in the content."""

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls(text_of(message).strip(), tuple(calls_in([message])), reasoning_of(message))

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
