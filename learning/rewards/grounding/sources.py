"""Splits a conversation into the texts that a reply's values and keys may come from."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from learning.rewards.grounding.context import Context
from learning.rewards.leaves import Question
from learning.types import Message, text_of
from learning.types.conversation import SYSTEM_ROLES

_SHORTEST_DOCUMENT = 250
# Instructions alone are often longer than a short document.
_SHORTEST_DOCUMENT_IN_SYSTEM_PROMPT = 600
_SPEAKS_OF_FORMAT = re.compile(r"\b(json|extract|fields|keys)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Sources:
    """Where a prompt's values may come from."""

    question: Question
    inputs: Context
    """The user's messages and the tools' results."""
    instructions: Context
    """The system prompt, which may list names to choose from."""
    has_long_instructions: bool
    """Whether the system prompt may hold a document, each of whose values then counts."""
    format_text: str
    """The system prompt, and each user's message that speaks of the reply's format."""

    @classmethod
    def of(
        cls, messages: Sequence[Message], index: Callable[[Sequence[str]], Context] = Context
    ) -> Self:
        """Read the messages. `index` may hand back a context that it has made before."""
        inputs = []
        system_messages = []
        requests = []
        for message in messages:
            text = text_of(message)
            if message["role"] in SYSTEM_ROLES:
                system_messages.append(message)
            elif message["role"] != "assistant":
                inputs.append(text)
            if message["role"] == "user" and _SPEAKS_OF_FORMAT.search(text):
                requests.append(text)

        instructions = [text_of(message) for message in system_messages]
        return cls(
            question=Question(messages),
            inputs=index(inputs),
            instructions=index(instructions),
            has_long_instructions=any(is_document(message) for message in system_messages),
            format_text="\n".join([*instructions, *requests]),
        )


def is_document(message: Message) -> bool:
    """Say whether a message is long enough for a reply to be drawn from it."""
    if message["role"] == "assistant":
        return False
    if message["role"] in SYSTEM_ROLES:
        return len(text_of(message)) >= _SHORTEST_DOCUMENT_IN_SYSTEM_PROMPT
    return len(text_of(message)) >= _SHORTEST_DOCUMENT
