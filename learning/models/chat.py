"""Conversations to token ids and back, the same way in training and in the built-in server."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from importlib.resources import files
from typing import Any

from jinja2 import TemplateError

from learning.errors import UserError
from learning.formats.json_values import storable
from learning.models.call_syntax import SAMPLE, SAMPLE_ID, CallSyntax
from learning.types import Conversation, Message, text_of
from learning.types.tool_calls import Call

_SAMPLE_TOOL = {
    "name": SAMPLE.name,
    "description": "Sews.",
    "parameters": {"type": "object", "properties": {}},
}


class ChatRenderer:
    def __init__(self, tokenizer: Any, stop_tokens: frozenset[int]) -> None:
        self.tokenizer = tokenizer
        self.stop_tokens = stop_tokens | {tokenizer.eos_token_id}
        added = tokenizer.added_tokens_decoder.values()
        controls = {*tokenizer.all_special_tokens, *(t.content for t in added if t.special)}
        self._control = re.compile("|".join(map(re.escape, sorted(controls))))

    def prompt(self, messages: list[Message], tools: Sequence[Any] = ()) -> tuple[int, ...]:
        return self.encode(self._render(messages, tools, open_turn=True))

    def last_turn(self, conversation: Conversation) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The prompt and the reply, with the reply's tool calls as the template writes them."""
        messages, tools = conversation.messages, conversation.tools
        before, whole = (
            self._render(messages[:-1], tools, True),
            self._render(messages, tools, False),
        )
        reply = self.encode(whole.removeprefix(before))
        ends = [position for position, token in enumerate(reply) if token in self.stop_tokens]
        if not (whole.startswith(before) and ends):
            raise UserError("The model's chat template does not write a reply after its prompt.")
        return self.encode(before), reply[: ends[0] + 1]

    @cached_property
    def tool_template(self) -> str | None:
        """The template that conversations with tools need, where the model's own ignores them."""
        call = {"type": "function", "function": {"name": "needle", "arguments": {}}}
        asked = [{"role": "user", "content": "?"}, {"role": "assistant", "content": ""}]
        sample = [asked[0], asked[1] | {"tool_calls": [call | {"id": "123456789"}]}]
        with suppress(TemplateError, TypeError):
            if "needle" in self.tokenizer.apply_chat_template(sample, tokenize=False):
                return None
        ours = files(__package__).joinpath("tool_template.jinja").read_text("utf-8")
        return ours + str(self.tokenizer.get_chat_template())

    @cached_property
    def call_syntax(self) -> CallSyntax:
        tools = [{"type": "function", "function": _SAMPLE_TOOL}]

        def written(reply: Message) -> str:
            return self._render([{"role": "user", "content": "?"}, reply], tools, False)

        before, _, after = written({"role": "assistant", "content": "\a"}).partition("\a")
        whole = written({"role": "assistant", "tool_calls": [SAMPLE.written(SAMPLE_ID)]})
        try:
            return CallSyntax(
                whole[len(os.path.commonprefix([before, whole])) :].removesuffix(after)
            )
        except ValueError as error:
            raise UserError(
                "Tracewheel cannot read tool calls in the form that this model's chat template "
                "writes: choose another base model."
            ) from error

    def read(self, tokens: tuple[int, ...], tools: Sequence[Any]) -> tuple[str, list[Call], bool]:
        """A reply's text, its calls, and whether it holds a malformed one."""
        text, calls, garbled = self.call_syntax.read(self.text_with_calls(tokens), tools)
        # JSON can spell half a character, which the next prompt could not hold.
        return text, [Call(*storable([it.name, it.arguments], set())) for it in calls], garbled

    def text_with_calls(self, tokens: tuple[int, ...]) -> str:
        """Some templates mark calls with control tokens, which plain text leaves out."""
        said = self.tokenizer.decode([it for it in tokens if it not in self.stop_tokens])
        return self._control.sub(lambda it: it[0] * (it[0] in self.call_syntax.written), said)

    def _render(self, messages: list[Message], tools: Sequence[Any], open_turn: bool) -> str:
        plain = [_for_template(message) for message in messages]
        with_tools = tools or any(it["role"] == "tool" or "tool_calls" in it for it in plain)
        try:
            text = self.tokenizer.apply_chat_template(
                self._defused(plain),
                tools=self._defused(list(tools)) or None,
                chat_template=self.tool_template if with_tools else None,
                add_generation_prompt=open_turn,
                tokenize=False,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise UserError(f"The model's chat template refuses these messages: {error}") from error
        return str(text)

    def reply(self, text: str) -> tuple[int, ...]:
        return (*self.encode(self._defused(text)), self.tokenizer.eos_token_id)

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def text(self, tokens: tuple[int, ...]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def _defused(self, value: Any) -> Any:
        """Split control tokens with a zero-width space, so that typed text never opens a turn."""
        if isinstance(value, str):
            return self._control.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", value)
        if isinstance(value, dict):
            return {self._defused(key): self._defused(it) for key, it in value.items()}
        return [*map(self._defused, value)] if isinstance(value, list) else value


def _for_template(message: Message) -> dict[str, Any]:
    role = {"developer": "system"}.get(message["role"], message["role"])
    plain: dict[str, Any] = {"role": role, "content": text_of(message)}
    if role == "tool":
        plain["tool_call_id"] = message.get("tool_call_id", "")
    for call in message.get("tool_calls") or ():
        function = dict(call["function"]) if isinstance(call.get("function"), dict) else {}
        # Templates want an object. Arguments that were cut off stay text.
        with suppress(ValueError, TypeError):
            function["arguments"] = json.loads(function.setdefault("arguments", "{}"))
        plain.setdefault("tool_calls", []).append(call | {"function": function})
    return plain
