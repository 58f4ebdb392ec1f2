"""What a model is asked at one turn of a conversation."""

from dataclasses import dataclass, replace
from typing import Any, Self

from learning.types.conversation import Conversation, Message, text_of
from learning.types.reply import Reply, without_reasoning
from learning.types.request import RequestSettings

NO_SETTINGS = RequestSettings()
_LONGEST_QUERY = 4000


@dataclass(frozen=True, slots=True)
class Prompt:
    """It points into its conversation, so all the turns of a conversation share one copy."""

    conversation: Conversation
    turn: int
    """The position of the assistant's message that answers it."""
    settings: RequestSettings = NO_SETTINGS

    @classmethod
    def of(
        cls,
        messages: list[Message],
        tools: list[dict[str, Any]] | None = None,
        settings: RequestSettings = NO_SETTINGS,
    ) -> Self:
        """Make a prompt of messages that have no recorded reply."""
        return cls(Conversation(messages, tools or []), len(messages), settings)

    @property
    def messages(self) -> list[Message]:
        """With thinking off, the policy's own earlier turns would hold no reasoning either."""
        messages = self.conversation.messages[: self.turn]
        if self.settings.thinking is False:
            return [without_reasoning(message) for message in messages]
        return messages

    def with_thinking(self, thinking: bool | None) -> Self:
        return replace(self, settings=self.settings.with_thinking(thinking))

    @property
    def tools(self) -> list[dict[str, Any]]:
        return self.conversation.tools

    @property
    def continuation(self) -> list[Message]:
        """How the recorded conversation went on, beginning with production's reply."""
        return self.conversation.messages[self.turn :]

    @property
    def recorded_reply(self) -> Reply:
        """What production answered. It is empty where nothing was recorded."""
        messages = self.conversation.messages
        return Reply.of(messages[self.turn]) if self.turn < len(messages) else Reply()

    @property
    def query(self) -> str:
        """The end of the prompt as text, without the system messages that most prompts share."""
        texts: list[str] = []
        length = 0
        for position in reversed(range(self.turn)):
            message = self.conversation.messages[position]
            if length >= _LONGEST_QUERY:
                break
            if message["role"] not in ("system", "developer"):
                has_calls = message.get("tool_calls")
                texts.append(Reply.of(message).text if has_calls else text_of(message))
                length += len(texts[-1]) + 1
        return "\n".join(reversed(texts))[-_LONGEST_QUERY:]
