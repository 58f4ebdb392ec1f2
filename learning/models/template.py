"""Renders conversations with a model's chat template.

What a template can write is learned by rendering small samples, so no model is named here.
"""

import inspect
import re
from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from typing import Any

from learning.models import harmony
from learning.models.codec import MARKER, Codec, any_of
from learning.models.reasoning import think_markers_in
from learning.models.refusal import TemplateRefusal
from learning.models.template_input import (
    TemplateMessage,
    template_message,
    template_tools,
    template_variables,
    without_developer_role,
)
from learning.types import Message, Reply, RequestSettings
from learning.types.prompt import NO_SETTINGS
from learning.types.tool_calls import ToolCall

QUESTION: Message = {"role": "user", "content": "?"}
SAMPLE_TOOL = {
    "type": "function",
    "function": {
        "name": "sew",
        "description": "Sews.",
        "parameters": {"type": "object", "properties": {}},
    },
}
NEEDLE = "needle"
"""A word that no template writes by itself."""

_ANSWER: Message = {"role": "assistant", "content": "!"}
_SHORT_CALL_ID = 9
_ZERO_WIDTH_SPACE = "\u200b"


class ChatTemplate:
    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._tokenizer = codec.tokenizer
        source = str(self._tokenizer.get_chat_template())
        self.think_markers = think_markers_in(source)
        self.is_harmony = harmony.CHANNEL in source and harmony.MESSAGE in source
        self._knows_developer = bool(re.search("[\"']developer[\"']", source))
        options = inspect.signature(self._tokenizer.apply_chat_template).parameters
        self._reserved_variables = {*options, "messages", "conversations"} - {"documents"}
        self._kept_messages: dict[tuple[str, bool, bool], bool] = {}

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any] = (),
        settings: RequestSettings = NO_SETTINGS,
        *,
        open_turn: bool = True,
    ) -> str:
        """Write a request as text. With `open_turn`, it ends where the assistant's reply begins."""
        if not self._knows_developer:
            messages = without_developer_role(messages)
        rewritten = self._rewritten(messages)
        self._refuse_losses(rewritten)
        for message in rewritten:
            self._join_split_controls(message)
        return self._apply(
            self.defused(rewritten),
            self.defused(template_tools(tools)),
            self.defused(template_variables(settings)),
            open_turn=open_turn,
        )

    def defused(self, value: Any) -> Any:
        """Split control tokens with a zero-width space, so that typed text never opens a turn."""
        if isinstance(value, str):
            return self._controls.sub(_split_in_two, value)
        if isinstance(value, dict):
            return {self.defused(key): self.defused(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.defused(item) for item in value]
        return value

    @cached_property
    def tool_template(self) -> str | None:
        """The template that conversations with tools need, where the model's own ignores them."""
        if self._own_template_writes_calls("1" * _SHORT_CALL_ID):
            return None
        ours = files(__package__).joinpath("tool_template.jinja").read_text("utf-8")
        return ours + str(self._tokenizer.get_chat_template())

    @cached_property
    def writes_parallel_calls(self) -> bool:
        calls = Reply(calls=(ToolCall("sew", {}), ToolCall(NEEDLE, {})))
        return NEEDLE in (self._sample([QUESTION, calls.as_message()], [SAMPLE_TOOL]) or "")

    @cached_property
    def can_think(self) -> bool:
        return self._question(enable_thinking=True) != self._question(enable_thinking=False)

    @cached_property
    def always_reasons(self) -> bool:
        markers = self.think_markers
        if self.can_think or markers is None:
            return self.is_harmony
        answered = self._sample([QUESTION, _ANSWER]) or ""
        has_empty_block = markers.prefill(answered.rpartition("!")[0])
        return markers.is_open_after(self._question()) or bool(has_empty_block)

    def thinks(self, settings: RequestSettings) -> bool:
        """Tell whether the model is to reason before it answers a request with these settings."""
        if not self.can_think:
            return self.always_reasons
        return self._thinks_by_default if settings.thinking is None else settings.thinking

    @cached_property
    def _thinks_by_default(self) -> bool:
        return self._question() == self._question(enable_thinking=True)

    def _apply(
        self,
        messages: list[TemplateMessage],
        tools: list[dict[str, Any]],
        variables: dict[str, Any],
        *,
        open_turn: bool,
    ) -> str:
        uses_tools = bool(tools) or any(
            message["role"] == "tool" or "tool_calls" in message for message in messages
        )
        if self.is_harmony:
            messages = [harmony.template_message(message) for message in messages]
            tools = [harmony.template_tool(tool) for tool in tools]
        allowed = {name: variables[name] for name in variables.keys() - self._reserved_variables}
        template = self.tool_template if uses_tools else None
        try:
            text = self._tokenizer.apply_chat_template(
                messages,
                tools=tools or None,
                chat_template=template,
                add_generation_prompt=open_turn,
                tokenize=False,
                **allowed,
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise TemplateRefusal(
                f"The model's chat template refuses these messages: {error}"
            ) from error
        return str(text)

    def _rewritten(self, messages: Sequence[Message]) -> list[TemplateMessage]:
        rewritten = [template_message(message, as_parts=self._takes_parts) for message in messages]
        if self._needs_short_call_ids:
            for message in rewritten:
                for call in message.get("tool_calls", ()):
                    call["id"] = _short_id(call["id"])
                if "tool_call_id" in message:
                    message["tool_call_id"] = _short_id(message["tool_call_id"])
        return rewritten

    def _refuse_losses(self, messages: list[TemplateMessage]) -> None:
        awaits_results = False
        for position, message in enumerate(messages):
            role = message["role"]
            calls = message.get("tool_calls", ())
            if len(calls) > 1 and not self.writes_parallel_calls:
                raise TemplateRefusal(
                    "The model's chat template cannot write parallel tool calls in one turn."
                )
            if role == "tool" and awaits_results:
                continue
            awaits_results = bool(calls)
            is_first = position == 0
            has_parts = isinstance(message["content"], list) and len(message["content"]) > 1
            if not self._keeps_message(role, is_first, has_parts):
                raise TemplateRefusal(
                    "The model's chat template would leave out "
                    f"{_message_kind(role, is_first, has_parts)}."
                )

    def _keeps_message(self, role: str, is_first: bool, has_parts: bool) -> bool:
        kind = (role, is_first, has_parts)
        if kind not in self._kept_messages:
            texts = ["?", NEEDLE] if has_parts else [NEEDLE]
            parts = [{"type": "text", "text": text} for text in texts]
            message: Message = {"role": role, "content": parts}
            earlier = [] if is_first else [QUESTION, _ANSWER]
            later = [QUESTION] if is_first and role != "user" else []
            text = self._sample([*earlier, message, *later])
            # A template that refuses the sample says so itself, if it refuses the real thing.
            self._kept_messages[kind] = text is None or NEEDLE in text
        return self._kept_messages[kind]

    def _join_split_controls(self, message: TemplateMessage) -> None:
        """Join the parts of a message that spell a control token only when put together."""
        if isinstance(message["content"], list) and len(message["content"]) > 1:
            texts = [part["text"] for part in message["content"]]
            if self._controls.search("".join(text.strip() for text in texts)):
                message["content"] = [{"type": "text", "text": "".join(texts)}]

    @cached_property
    def _controls(self) -> re.Pattern[str]:
        """Match the special tokens, and any other token that the template puts between turns."""
        sample = self._sample([QUESTION, _ANSWER, QUESTION]) or ""
        delimiters = {marker for marker in MARKER.findall(sample) if self._is_token(marker)}
        if self.think_markers:
            delimiters -= {self.think_markers.start, self.think_markers.end}
        return any_of([*self._codec.special_tokens, *delimiters])

    def _is_token(self, marker: str) -> bool:
        return self._codec.id_of(marker) is not None

    @cached_property
    def _takes_parts(self) -> bool:
        """Whether the template reads content as a list of parts. vLLM then always gives it one."""
        message = {"role": "user", "content": [{"type": "text", "text": NEEDLE}]}
        try:
            text = self._apply([message], [], {}, open_turn=True)
        except TemplateRefusal:
            return False
        prints_the_list = re.search(f"[\"']{NEEDLE}[\"']", text)
        return NEEDLE in text and not prints_the_list

    @cached_property
    def _needs_short_call_ids(self) -> bool:
        """Mistral's templates refuse other ids than those of nine characters."""
        long_id = "1" * (_SHORT_CALL_ID + 1)
        return self.tool_template is None and not self._own_template_writes_calls(long_id)

    def _own_template_writes_calls(self, call_id: str) -> bool:
        calling: Message = {
            "role": "assistant",
            "tool_calls": [ToolCall(NEEDLE, {}).written(call_id)],
        }
        messages = [
            template_message(message, as_parts=self._takes_parts) for message in (QUESTION, calling)
        ]
        try:
            text = self._tokenizer.apply_chat_template(
                messages, tools=[SAMPLE_TOOL], tokenize=False
            )
        except Exception:  # A template is a program, and can fail in any way.
            return False
        return NEEDLE in text

    def _question(self, **variables: Any) -> str:
        try:
            return self._apply(self._rewritten([QUESTION]), [], variables, open_turn=True)
        except TemplateRefusal:
            return ""

    def _sample(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> str | None:
        """Render messages with no checks. Return None where the template refuses them."""
        try:
            return self._apply(self._rewritten(messages), list(tools), {}, open_turn=False)
        except TemplateRefusal:
            return None


def _split_in_two(control: re.Match[str]) -> str:
    return control[0][0] + _ZERO_WIDTH_SPACE + control[0][1:]


def _short_id(call_id: object) -> str:
    return str(call_id)[-_SHORT_CALL_ID:].rjust(_SHORT_CALL_ID, "0")


def _message_kind(role: str, is_first: bool, has_parts: bool) -> str:
    if role == "tool":
        return "a tool result that follows no tool call"
    if has_parts:
        return f"the later text parts of a message with the role {role}"
    if is_first:
        return f"a message with the role {role}"
    return f"a message with the role {role} after the first message"
