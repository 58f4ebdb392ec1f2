"""Assembles a stream of OpenAI Chat Completions. Import and the gateway both use this."""

from typing import Any

from learning.formats.parts import Json, first_present, text_part, without_empty, without_keys
from learning.formats.streams.extra_fields import add_fields
from learning.formats.streams.tool_calls import StreamedToolCalls, extend_function
from learning.types.finish_reasons import has_failed

_HANDLED_FIELDS = ("role", "index", "content", "tool_calls", "function_call")


def assemble(chunks: list[Json], index: int = 0) -> Json:
    """Build the response that a stream's chunks add up to, with the choice at `index` alone.

    `cut_off` in it says whether the stream failed, or ended before that choice did.
    """
    response: Json = {}
    message = StreamedMessage()
    finish_reason = None
    failed = False
    for chunk in chunks:
        if chunk.get("error"):
            failed = True
            break

        response |= without_empty(chunk)
        for choice in chunk.get("choices") or []:
            if (choice.get("index") or 0) != index:
                continue
            message.add(_delta_of(choice))
            finish_reason = choice.get("finish_reason") or finish_reason
            failed = failed or has_failed(choice)
        if failed:
            break

    response["choices"] = [
        {"index": index, "message": message.as_json(), "finish_reason": finish_reason}
    ]
    response["cut_off"] = failed or not finish_reason
    return response


def _delta_of(choice: Json) -> Json:
    """Return what a chunk adds to a choice. The older Completions API streams plain `text`."""
    return choice.get("delta") or {"content": choice.get("text")}


class StreamedMessage:
    """The message of one choice, as far as it has arrived."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._parts: list[Json] = []
        self._tool_calls = StreamedToolCalls()

    def add(self, delta: Json) -> None:
        content = delta.get("content") or []
        for part in content if isinstance(content, list) else [content]:
            self._add_part(text_part(part) if isinstance(part, str) else part)

        for piece in delta.get("tool_calls") or []:
            self._tool_calls.add(piece)
        if delta.get("function_call"):
            function = self._fields.setdefault("function_call", {})
            extend_function(function, delta["function_call"])
        add_fields(self._fields, without_keys(delta, _HANDLED_FIELDS))

    def _add_part(self, part: Json) -> None:
        """Add a part of the content. Text runs on, and a part of an unknown kind is kept."""
        kind = part.get("type")
        if kind in ("text", "output_text"):
            if not self._parts or self._parts[-1].get("type") != "text":
                self._parts.append(text_part(""))
            self._parts[-1]["text"] += part.get("text") or ""
        elif kind in ("thinking", "reasoning"):
            thought = first_present(part, "thinking", "reasoning", "text", "summary")
            add_fields(self._fields, {"reasoning_content": _text_in(thought)})
            add_fields(self._fields, {"signature": part.get("signature")})
        elif kind == "refusal":
            add_fields(self._fields, {"refusal": part.get("refusal")})
        else:
            self._parts.append(part)

    def as_json(self) -> Json:
        """Return the message as it would be had it not been streamed."""
        content: str | list[Json] = self._parts
        if all(part.get("type") == "text" for part in self._parts):
            content = _text_in(self._parts)

        message = {"role": "assistant", "content": content or None, **self._fields}
        if self._tool_calls.calls:
            message["tool_calls"] = self._tool_calls.calls
        return message


def _text_in(value: Any) -> str:
    """Return text that is given as a string, or as a list of parts as Mistral's thinking is."""
    if isinstance(value, list):
        return "".join(_text_in(part) for part in value)
    if isinstance(value, dict):
        return _text_in(value.get("text"))
    return value or ""
