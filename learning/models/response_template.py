"""Reads replies with transformers' `parse_response`, by the tokenizer's own response template."""

from collections.abc import Sequence
from typing import Any

from learning.types import Reply
from learning.types.tool_calls import ToolCall

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


class ResponseTemplate:
    """A tokenizer's description of the fields in its model's replies."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template: dict[str, Any] = tokenizer.response_template

        fields = self._template["fields"]
        self.reads_reasoning = any(name in fields for name in _REASONING_FIELDS)
        self.reads_calls = "tool_calls" in fields

        text_fields = dict(fields)
        text_fields.pop("tool_calls", None)
        self._without_calls = self._template | {"fields": text_fields}

    def read(self, prompt: str, text: str, tools: Sequence[Any]) -> Reply:
        """Read the text that follows `prompt`. Calls are read only where there are tools."""
        try:
            return self._parse(prompt, text, tools)
        except (ValueError, LookupError, TypeError, RuntimeError):
            return Reply(text.strip(), malformed=bool(tools))

    def _parse(self, prompt: str, text: str, tools: Sequence[Any]) -> Reply:
        template = self._template if tools else self._without_calls
        message = self._tokenizer.parse_response(
            text,
            template,
            prefix=prompt,
            tools=list(tools) or None,
        )

        content = message.get("content") or ""
        reasoning = "".join(message.get(name) or "" for name in _REASONING_FIELDS)
        calls = message.get("tool_calls") or ()
        return Reply(
            content=content.strip(),
            calls=tuple(ToolCall.of(call) for call in calls),
            reasoning=reasoning.strip(),
        )
