"""Messages and conversations, in the form of OpenAI's chat API."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Required

from pydantic import with_config
from typing_extensions import TypedDict

_SORTED_JSON = json.JSONEncoder(sort_keys=True).encode
_RULE_ROLES = ("system", "developer")
_WORD = re.compile(r"[^\W_]+")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_VARIABLE = re.compile(
    r"\b(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}T?|(mon|tues|wednes|thurs|fri|satur|sun)day\b"
    rf"|(\d\d?(st|nd|rd|th)? )?{_MONTH}( \d\d?(st|nd|rd|th)?\b)?,? \d{{4}}"
    rf"|{_MONTH} \d\d?(st|nd|rd|th)?\b|\d\d?(st|nd|rd|th)? {_MONTH}"
    r"|[\w.+-]{1,64}@[\w.-]+|(?=([a-z_-]{0,40}\d){5})[\w-]{8,})",
    re.IGNORECASE,
)
# A time is a variable only beside a date, since opening hours are a rule.
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m\b|Z)?(\s?[+-]\d\d:\d\d)?"
_BESIDE = r"\W{0,3}(at |on )?"
_MOMENT = re.compile(rf"({_CLOCK}{_BESIDE})?#({_BESIDE}(#|{_CLOCK}))*", re.IGNORECASE)
_BREAKS = {code: chr(code) if chr(code).isalnum() else " " for code in range(128)}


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
    content = message.get("content")
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    return content or message.get("refusal") or ""


def is_plain_text(message: Message) -> bool:
    if not is_text(message):
        return False
    return message["role"] not in ("tool", "function") and not (
        message.get("tool_calls") or message.get("function_call")
    )


def is_text(message: Message) -> bool:
    """With no image or sound, though it may be a tool call or its result."""
    parts = content if isinstance(content := message.get("content"), list) else []
    return all(part.get("type") == "text" for part in parts)


def spoken(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message["role"] not in _RULE_ROLES]


def under_rules(rules: Sequence[str], messages: Sequence[Message]) -> list[Message]:
    """With these system messages in place of their own."""
    system: list[Message] = [{"role": "system", "content": text} for text in rules]
    return system + spoken(messages)


def digest(value: object) -> str:
    return hashlib.sha256(_SORTED_JSON(value).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)

    @property
    def turns(self) -> list[int]:
        """The positions of the assistant's messages."""
        return [i for i, message in enumerate(self.messages) if message["role"] == "assistant"]

    @property
    def rules(self) -> list[str]:
        return [text_of(m) for m in self.messages if m["role"] in _RULE_ROLES]

    @property
    def prompt_version(self) -> str:
        """Names the system prompt and tools: when they change, old references may be wrong."""
        return digest([self.rules, self.tools])[:12]

    @property
    def prompt_family(self) -> str:
        """The same, whatever dates, times, addresses and ids were filled in. Decisions store it."""
        rules = [_MOMENT.sub("#", _VARIABLE.sub("#", rule)).split() for rule in self.rules]
        return digest([rules, sorted(map(_SORTED_JSON, self.tools))])[:12]

    @property
    def opening(self) -> str:
        """The normalised user messages, up to the first of five words or more."""
        opening = []
        for message in self.messages:
            if message["role"] == "user":
                text = text_of(message).casefold()
                words = text.translate(_BREAKS).split() if text.isascii() else _WORD.findall(text)
                opening.append(" ".join(words))
                if len(words) >= 5:
                    break
        return "\n".join(opening)
