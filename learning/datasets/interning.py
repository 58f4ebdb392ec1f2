"""Holds once what thousands of conversations repeat: system prompts, tools and settings."""

import json
import sys
from typing import Any, cast

from learning.types import Message, RequestSettings


class SharedParts:
    def __init__(self) -> None:
        self._system_prompts: dict[str, str] = {}
        self._tools: dict[str, list[dict[str, Any]]] = {}
        self._settings: dict[str, RequestSettings] = {}

    def messages(self, messages: list[Message]) -> list[Message]:
        return [self._message(message) for message in messages]

    def _message(self, message: Message) -> Message:
        shared = {sys.intern(name): value for name, value in message.items()}
        shared["role"] = sys.intern(message["role"])
        content = message.get("content")
        if message["role"] in ("system", "developer") and isinstance(content, str):
            shared["content"] = self._system_prompts.setdefault(content, content)
        return cast(Message, shared)

    def tools(self, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
        # By their text, since the order of their keys is part of the prompt.
        return self._tools.setdefault(json.dumps(tools), tools)

    def settings(self, settings: RequestSettings) -> RequestSettings:
        return self._settings.setdefault(settings.model_dump_json(), settings)
