"""What a model is asked at one turn of a conversation."""

from dataclasses import dataclass, replace
from typing import Any, Self

from learning.types.conversation import SYSTEM_ROLES, Conversation, Message, text_of
from learning.types.reply import Reply, without_reasoning
from learning.types.request import RequestSettings

NO_SETTINGS = RequestSettings()
_MAX_QUERY_CHARACTERS = 4000


@dataclass(frozen=True, slots=True)
class Prompt:
    """A conversation up to one of the assistant's turns, with the request's settings.

    It points into its conversation, so all the turns of a conversation share one copy.
    """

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
        """Return the messages before the turn.

        With thinking off they lose their reasoning, since the policy would have written none.
        """
        messages = self.conversation.messages[: self.turn]
        if self.settings.thinking is False:
            return [without_reasoning(message) for message in messages]
        return messages

    def with_thinking(self, thinking: bool | None) -> Self:
        """Turn thinking on or off, unless the request has done so itself."""
        return replace(self, settings=self.settings.with_thinking(thinking))

    @property
    def tools(self) -> list[dict[str, Any]]:
        return self.conversation.tools

    @property
    def continuation(self) -> list[Message]:
        """Return the rest of the recorded conversation, beginning with production's reply."""
        return self.conversation.messages[self.turn :]

    @property
    def recorded_reply(self) -> Reply:
        """Return what production answered. It is empty where nothing was recorded."""
        messages = self.conversation.messages
        if self.turn < len(messages):
            return Reply.of(messages[self.turn])
        return Reply()

    @property
    def query(self) -> str:
        """Return the prompt's end as text, without the system messages that most prompts share."""
        texts: list[str] = []
        length = 0
        for position in reversed(range(self.turn)):
            message = self.conversation.messages[position]
            if length >= _MAX_QUERY_CHARACTERS:
                break
            if message["role"] in SYSTEM_ROLES:
                continue
            text = Reply.of(message).text if message.get("tool_calls") else text_of(message)
            texts.append(text)
            length += len(text) + 1
        return "\n".join(reversed(texts))[-_MAX_QUERY_CHARACTERS:]
