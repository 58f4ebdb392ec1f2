"""Holds once what thousands of conversations repeat: system prompts, tools and settings."""

import json
import sys
from typing import Any, cast

from learning.types import Message, RequestSettings


class Interner:
    """Returns the first object that it saw with a value, so that later copies can be freed."""

    def __init__(self) -> None:
        self._system_prompts: dict[str, str] = {}
        self._tools: dict[str, list[dict[str, Any]]] = {}
        self._settings: dict[str, RequestSettings] = {}

    def messages(self, messages: list[Message]) -> list[Message]:
        return [self._message(message) for message in messages]

    def _message(self, message: Message) -> Message:
        role = sys.intern(message["role"])
        interned = {sys.intern(key): value for key, value in message.items()}
        interned["role"] = role

        content = message.get("content")
        if role in ("system", "developer") and isinstance(content, str):
            interned["content"] = self._system_prompts.setdefault(content, content)
        return cast(Message, interned)

    def tools(self, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
        # They are compared as text, since the order of their keys is part of the prompt.
        text = json.dumps(tools)
        return self._tools.setdefault(text, tools)

    def settings(self, settings: RequestSettings) -> RequestSettings:
        text = settings.model_dump_json()
        return self._settings.setdefault(text, settings)
