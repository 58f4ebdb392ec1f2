"""Renders conversations with a model's chat template.

What a template can write is learned by rendering small samples, so no model is named here.
"""

import inspect
import re
from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple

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
"""The shortest conversation, which the samples begin with."""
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

_ANSWER_TEXT = "!"
_ANSWER: Message = {"role": "assistant", "content": _ANSWER_TEXT}
_SHORT_ID_LENGTH = 9
_ZERO_WIDTH_SPACE = "\u200b"


class _MessageKind(NamedTuple):
    """What decides whether a template writes a message or leaves it out."""

    role: str
    is_first: bool
    has_several_parts: bool

    def describe(self) -> str:
        if self.role == "tool":
            return "a tool result that follows no tool call"
        if self.has_several_parts:
            return f"the later text parts of a message with the role {self.role}"
        if self.is_first:
            return f"a message with the role {self.role}"
        return f"a message with the role {self.role} after the first message"


class ChatTemplate:
    """A model's chat template. It refuses a conversation rather than leave out any of it."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._tokenizer = codec.tokenizer

        source = str(self._tokenizer.get_chat_template())
        self.think_markers = think_markers_in(source)
        self.is_harmony = harmony.CHANNEL in source and harmony.MESSAGE in source
        self._knows_developer = bool(re.search("[\"']developer[\"']", source))

        # A request's own variables must not set the options of `apply_chat_template`.
        options = inspect.signature(self._tokenizer.apply_chat_template).parameters
        self._reserved_variables = {*options, "messages", "conversations"} - {"documents"}
        self._is_written: dict[_MessageKind, bool] = {}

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
        rewritten = self._rewrite(messages)
        self._check_nothing_is_lost(rewritten)
        for message in rewritten:
            self._join_split_controls(message)
        return self._apply(
            self.escape_control_tokens(rewritten),
            self.escape_control_tokens(template_tools(tools)),
            self.escape_control_tokens(template_variables(settings)),
            open_turn=open_turn,
        )

    def escape_control_tokens(self, value: Any) -> Any:
        """Split control tokens with a zero-width space, so that typed text never opens a turn."""
        if isinstance(value, str):
            return self._controls.sub(_split_in_two, value)
        if isinstance(value, dict):
            return {
                self.escape_control_tokens(key): self.escape_control_tokens(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.escape_control_tokens(item) for item in value]
        return value

    @cached_property
    def tool_template(self) -> str | None:
        """Return the template for conversations with tools, if the model's own ignores them."""
        if self._own_template_writes_calls("1" * _SHORT_ID_LENGTH):
            return None
        # This part rewrites tools and calls as plain messages, for the model's own to render.
        preamble = files(__package__).joinpath("tool_template.jinja").read_text("utf-8")
        return preamble + str(self._tokenizer.get_chat_template())

    @cached_property
    def writes_parallel_calls(self) -> bool:
        """Tell whether the template writes a turn's second call as well as its first."""
        two_calls = Reply(calls=(ToolCall("sew", {}), ToolCall(NEEDLE, {})))
        text = self._sample([QUESTION, two_calls.as_message()], [SAMPLE_TOOL])
        return text is not None and NEEDLE in text

    @cached_property
    def can_think(self) -> bool:
        """Tell whether `enable_thinking` changes what the template writes."""
        with_thinking = self._sample_prompt(enable_thinking=True)
        without_thinking = self._sample_prompt(enable_thinking=False)
        return with_thinking != without_thinking

    @cached_property
    def always_reasons(self) -> bool:
        """Tell whether the model reasons whatever the request says."""
        markers = self.think_markers
        if self.can_think or markers is None:
            return self.is_harmony
        if markers.is_open_after(self._sample_prompt()):
            return True

        # Other such templates put an empty think block before an answer that has no reasoning.
        answered = self._sample([QUESTION, _ANSWER]) or ""
        before_answer, _, _ = answered.rpartition(_ANSWER_TEXT)
        return bool(markers.prefill(before_answer))

    def thinks(self, settings: RequestSettings) -> bool:
        """Tell whether the model is to reason before it answers a request with these settings."""
        if not self.can_think:
            return self.always_reasons
        if settings.thinking is None:
            return self._thinks_by_default
        return settings.thinking

    @cached_property
    def _thinks_by_default(self) -> bool:
        return self._sample_prompt() == self._sample_prompt(enable_thinking=True)

    def _apply(
        self,
        messages: list[TemplateMessage],
        tools: list[dict[str, Any]],
        variables: dict[str, Any],
        *,
        open_turn: bool,
    ) -> str:
        """Run the template, and turn its failure into a TemplateRefusal."""
        uses_tools = bool(tools) or any(map(_is_call_or_result, messages))
        if self.is_harmony:
            messages = [harmony.template_message(message) for message in messages]
            tools = [harmony.template_tool(tool) for tool in tools]
        allowed = {
            name: value for name, value in variables.items() if name not in self._reserved_variables
        }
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

    def _rewrite(self, messages: Sequence[Message]) -> list[TemplateMessage]:
        """Return the messages in the form that this template takes."""
        rewritten = [template_message(message, as_parts=self._takes_parts) for message in messages]
        if self._needs_short_call_ids:
            for message in rewritten:
                for call in message.get("tool_calls", ()):
                    call["id"] = _short_id(call["id"])
                if "tool_call_id" in message:
                    message["tool_call_id"] = _short_id(message["tool_call_id"])
        return rewritten

    def _check_nothing_is_lost(self, messages: list[TemplateMessage]) -> None:
        """Raise a TemplateRefusal if the template would silently leave out a message or a call."""
        awaits_results = False
        for position, message in enumerate(messages):
            calls = message.get("tool_calls", ())
            if len(calls) > 1 and not self.writes_parallel_calls:
                raise TemplateRefusal(
                    "The model's chat template cannot write parallel tool calls in one turn."
                )
            if message["role"] == "tool" and awaits_results:
                continue
            awaits_results = bool(calls)

            kind = _MessageKind(message["role"], position == 0, _has_several_parts(message))
            if kind not in self._is_written:
                self._is_written[kind] = self._writes_sample_of(kind)
            if not self._is_written[kind]:
                raise TemplateRefusal(
                    f"The model's chat template would leave out {kind.describe()}."
                )

    def _writes_sample_of(self, kind: _MessageKind) -> bool:
        """Render a small conversation with a message of this kind, and look for its text."""
        parts = [{"type": "text", "text": NEEDLE}]
        if kind.has_several_parts:
            parts.insert(0, {"type": "text", "text": "?"})
        message: Message = {"role": kind.role, "content": parts}

        if not kind.is_first:
            conversation = [QUESTION, _ANSWER, message]
        elif kind.role == "user":
            conversation = [message]
        else:
            conversation = [message, QUESTION]

        text = self._sample(conversation)
        # A template that refuses the sample says so itself, if it refuses the real thing.
        return text is None or NEEDLE in text

    def _join_split_controls(self, message: TemplateMessage) -> None:
        """Join the parts of a message that spell a control token only when put together."""
        if not _has_several_parts(message):
            return
        texts = [part["text"] for part in message["content"]]
        trimmed = "".join(text.strip() for text in texts)
        if self._controls.search(trimmed):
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
        """Tell whether the template reads content as a list of parts. If so, vLLM gives one."""
        message = {"role": "user", "content": [{"type": "text", "text": NEEDLE}]}
        try:
            text = self._apply([message], tools=[], variables={}, open_turn=True)
        except TemplateRefusal:
            return False
        prints_the_list = re.search(f"[\"']{NEEDLE}[\"']", text)
        return NEEDLE in text and not prints_the_list

    @cached_property
    def _needs_short_call_ids(self) -> bool:
        """Tell whether the template wants call ids of nine characters, as Mistral's do."""
        long_id = "1" * (_SHORT_ID_LENGTH + 1)
        return self.tool_template is None and not self._own_template_writes_calls(long_id)

    def _own_template_writes_calls(self, call_id: str) -> bool:
        """Render a tool call with this id, and look for the tool's name in the text."""
        calling: Message = {
            "role": "assistant",
            "tool_calls": [ToolCall(NEEDLE, {}).as_openai_call(call_id)],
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

    def _sample_prompt(self, **variables: Any) -> str:
        """Render `QUESTION` as a prompt. Return an empty string where the template refuses it."""
        try:
            messages = self._rewrite([QUESTION])
            return self._apply(messages, tools=[], variables=variables, open_turn=True)
        except TemplateRefusal:
            return ""

    def _sample(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> str | None:
        """Render messages with no checks. Return None where the template refuses them."""
        try:
            return self._apply(self._rewrite(messages), list(tools), variables={}, open_turn=False)
        except TemplateRefusal:
            return None


def _split_in_two(control: re.Match[str]) -> str:
    token = control[0]
    return token[0] + _ZERO_WIDTH_SPACE + token[1:]


def _short_id(call_id: object) -> str:
    return str(call_id)[-_SHORT_ID_LENGTH:].rjust(_SHORT_ID_LENGTH, "0")


def _is_call_or_result(message: TemplateMessage) -> bool:
    return message["role"] == "tool" or "tool_calls" in message


def _has_several_parts(message: TemplateMessage) -> bool:
    content = message["content"]
    return isinstance(content, list) and len(content) > 1
