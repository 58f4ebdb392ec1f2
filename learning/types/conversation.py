"""Messages and conversations, in the form of OpenAI's chat API."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Required

from pydantic import with_config
from typing_extensions import TypedDict

from learning.types.normalisation import mask_variables, normalised_words

SYSTEM_ROLES = ("system", "developer")
"""The roles of the messages that make up a system prompt."""

_DIGEST_LENGTH = 32
_VERSION_LENGTH = 12
# A shorter message, such as "Hi there", does not tell one conversation from another.
_MIN_OPENING_WORDS = 5
_sorted_json = json.JSONEncoder(sort_keys=True).encode


@with_config(extra="allow")
class Message(TypedDict, total=False):
    """An OpenAI chat message. Keys that are not named here are kept as they came."""

    role: Required[str]
    content: str | list[dict[str, Any]] | None
    refusal: str | None
    reasoning_content: str | None
    tool_calls: list[dict[str, Any]] | None
    tool_call_id: str


def text_of(message: Message) -> str:
    """Return the text in a message's content, or else its refusal."""
    content = message.get("content")
    if isinstance(content, list):
        texts = [part["text"] for part in content if isinstance(part.get("text"), str)]
        content = "\n".join(texts)
    return content or message.get("refusal") or ""


def is_plain_text(message: Message) -> bool:
    """Tell whether a message is text alone, and neither a tool call nor a tool's result."""
    if not is_text(message):
        return False
    if message["role"] in ("tool", "function"):
        return False
    return not (message.get("tool_calls") or message.get("function_call"))


def is_text(message: Message) -> bool:
    """Tell whether a message is free of images and sound. It may be a tool call or its result."""
    content = message.get("content")
    if not isinstance(content, list):
        return True
    return all(part.get("type") == "text" for part in content)


def without_system_messages(messages: Sequence[Message]) -> list[Message]:
    """Return the messages that are not part of the system prompt."""
    return [message for message in messages if message["role"] not in SYSTEM_ROLES]


def with_system_prompts(
    system_prompts: Sequence[str], messages: Sequence[Message]
) -> list[Message]:
    """Return the messages with these system prompts in place of their own."""
    system: list[Message] = [{"role": "system", "content": text} for text in system_prompts]
    return system + without_system_messages(messages)


def digest(value: object) -> str:
    """Hash a JSON value, whatever the order of its keys. Stored ids are made of this hash."""
    return hashlib.sha256(_sorted_json(value).encode()).hexdigest()[:_DIGEST_LENGTH]


@dataclass(frozen=True)
class Conversation:
    """Chat messages, and the definitions of the tools that the model was offered."""

    messages: list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)

    @property
    def turns(self) -> list[int]:
        """Return the positions of the assistant's messages."""
        return [
            position
            for position, message in enumerate(self.messages)
            if message["role"] == "assistant"
        ]

    @property
    def system_prompts(self) -> list[str]:
        """Return the text of each system or developer message."""
        return [text_of(message) for message in self.messages if message["role"] in SYSTEM_ROLES]

    @property
    def prompt_version(self) -> str:
        """Return a hash of the system prompts and tools.

        When they change, the references that were given under the old ones may be wrong.
        """
        return digest([self.system_prompts, self.tools])[:_VERSION_LENGTH]

    @property
    def prompt_family(self) -> str:
        """Return a hash like `prompt_version` that ignores what was filled into a template.

        Dates, times, email addresses and ids do not change it. It is a stored format, because
        reviewers' decisions about a changed prompt are kept under it.
        """
        templates = [mask_variables(text).split() for text in self.system_prompts]
        tools = sorted(_sorted_json(tool) for tool in self.tools)
        return digest([templates, tools])[:_VERSION_LENGTH]

    @property
    def opening(self) -> str:
        """Return the normalised user messages, up to the first that has five words or more.

        Conversations with the same opening count as being about the same request.
        """
        lines = []
        for message in self.messages:
            if message["role"] != "user":
                continue
            words = normalised_words(text_of(message))
            lines.append(" ".join(words))
            if len(words) >= _MIN_OPENING_WORDS:
                break
        return "\n".join(lines)
