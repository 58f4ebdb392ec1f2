"""Splits a sampled reply into reasoning, content and tool calls, as vLLM's parsers do."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from learning.errors import RecordError
from learning.models import harmony
from learning.models.call_syntax import SAMPLE_CALL, CallSyntax, learn_call_syntax
from learning.models.codec import MARKER, Codec, any_of
from learning.models.refusal import TemplateRefusal
from learning.models.response_template import ResponseTemplate
from learning.models.template import ChatTemplate
from learning.models.turns import TurnWriter
from learning.types import Reply, RequestSettings
from learning.types.json_values import storable
from learning.types.tool_calls import ToolCall

Reasoning = Literal["open", "optional", "none"]
"""Whether a reply is reasoning from its start, may open a think block, or is all answer."""

# Enough to hold the assistant's header, and a think block after it.
_PROMPT_END_TOKENS = 24


def may_call(tools: Sequence[Any], settings: RequestSettings) -> bool:
    return bool(tools) and settings.tool_choice != "none"


class ReplyParser:
    def __init__(self, template: ChatTemplate, codec: Codec, turns: TurnWriter) -> None:
        self._template = template
        self._codec = codec
        self._turns = turns
        self._markers = template.think_markers

    def parse(
        self, prompt: Sequence[int], text: str, tools: Sequence[Any], settings: RequestSettings
    ) -> Reply:
        """Read a whole reply. `text` is its tokens decoded without `hidden_tokens`."""
        if not may_call(tools, settings):
            tools = ()
        text = before_any(text, settings.stop or ())
        if self._template.is_harmony:
            reply = harmony.read_reply(text, may_call=bool(tools))
        else:
            reasoning, answer = self._split(prompt, text, tools, settings)
            reply = self._read_answer(prompt, answer, tools)
            reply = replace(reply, reasoning=reasoning or reply.reasoning)
        if settings.parallel_tool_calls is False:
            reply = replace(reply, calls=reply.calls[:1])
        return _with_storable_calls(reply, text)

    def settled(
        self, prompt: Sequence[int], text: str, tools: Sequence[Any], settings: RequestSettings
    ) -> Reply:
        """Return the part of an unfinished reply that no later token can change."""
        if self._response_template:
            return Reply()
        stops = settings.stop or []
        syntax = self.call_syntax if may_call(tools, settings) else None
        openers = [syntax.opener] if syntax else []
        # The last character may lack some of its bytes.
        text = before_any(text.rstrip("\ufffd"), stops)
        text = _without_beginning_of_any(text, [*stops, *openers, *self._reasoning_markers])
        if self._template.is_harmony:
            return harmony.read_reply(text, may_call=False)

        reasoning, answer = self._split(prompt, text, tools, settings)
        if self._markers and self._template.always_reasons and self._markers.end not in text:
            # An end marker may still come, and make reasoning of all this.
            answer = ""
        content = before_any(answer, openers) if syntax else self._without_call_tokens(answer)
        return Reply(content.strip(), reasoning=reasoning)

    def reasoning_after(self, prompt: Sequence[int], settings: RequestSettings) -> Reasoning:
        markers = self._markers
        if markers is None:
            return "none"
        if markers.is_open_after(self.end_of(prompt)):
            return "open"
        if markers.start_is_implied and self._template.can_think:
            return "open" if self._template.thinks(settings) else "none"
        return "optional"

    def end_of(self, prompt: Sequence[int]) -> str:
        """Return the text of a prompt's last tokens, which decide how its reply begins."""
        return self._codec.decode(prompt[-_PROMPT_END_TOKENS:])

    def check_reads_calls(self) -> None:
        has_template = self._response_template and self._response_template.reads_calls
        if not (self._template.is_harmony or self.call_syntax or has_template):
            raise TemplateRefusal(
                "Tracewheel cannot read tool calls in the form that this model's chat template "
                "writes: choose another base model."
            )

    @cached_property
    def call_syntax(self) -> CallSyntax | None:
        return None if self._template.is_harmony else learn_call_syntax(self.sample_call)

    @cached_property
    def sample_call(self) -> str:
        """`SAMPLE_CALL` as the template writes it. It is empty where the template cannot."""
        with suppress(TemplateRefusal):
            return self._turns.calls(SAMPLE_CALL)
        return ""

    @cached_property
    def hidden_tokens(self) -> frozenset[int]:
        """The special tokens that mean nothing to the parser, and are left out of its text."""
        if self._response_template:
            return frozenset()
        meaningful = MARKER.findall("".join([self.sample_call, *self._reasoning_markers]))
        special = self._codec.special_tokens
        return frozenset(special[text] for text in special.keys() - meaningful)

    @cached_property
    def _reasoning_markers(self) -> Sequence[str]:
        if self._template.is_harmony:
            return harmony.MARKERS
        return (self._markers.start, self._markers.end) if self._markers else ()

    @cached_property
    def _response_template(self) -> ResponseTemplate | None:
        """The tokenizer's own description of replies, where it knows more than we have learned.

        We go first because it differs from vLLM: it takes a reply with no end marker as content.
        """
        tokenizer = self._codec.tokenizer
        if self._template.is_harmony or not getattr(tokenizer, "response_template", None):
            return None
        template = ResponseTemplate(tokenizer)
        adds_reasoning = template.reads_reasoning and self._markers is None
        adds_calls = template.reads_calls and self.call_syntax is None
        return template if adds_reasoning or adds_calls else None

    def _split(
        self, prompt: Sequence[int], text: str, tools: Sequence[Any], settings: RequestSettings
    ) -> tuple[str, str]:
        """Return a reply's reasoning, and all that follows it without any end marker."""
        markers = self._markers
        mode = self.reasoning_after(prompt, settings)
        if markers is None or mode == "none":
            return "", text
        closes_block = self._template.always_reasons and markers.end in text
        if not (mode == "open" or markers.opens(text) or closes_block):
            return "", text
        # A call's marker ends the reasoning too, but the brace of a bare call does not.
        syntax = self.call_syntax if may_call(tools, settings) else None
        openers = [syntax.opener] if syntax and MARKER.fullmatch(syntax.opener) else []
        block = before_any(text, [markers.end, *openers])
        reasoning, _ = markers.split(block)
        return reasoning, text.removeprefix(block).replace(markers.end, "")

    def _read_answer(self, prompt: Sequence[int], answer: str, tools: Sequence[Any]) -> Reply:
        if tools:
            self.check_reads_calls()
        if self._response_template:
            # A think block that the prompt opened has been read already.
            prefix = "" if self._markers else self._codec.decode(prompt)
            return self._response_template.read(prefix, answer, tools)
        if tools and self.call_syntax:
            return self.call_syntax.read(answer, tools)
        return Reply(self._without_call_tokens(answer).strip())

    def _without_call_tokens(self, text: str) -> str:
        return self._call_tokens.sub("", text)

    @cached_property
    def _call_tokens(self) -> re.Pattern[str]:
        return any_of(self._codec.special_tokens.keys() & MARKER.findall(self.sample_call))


def before_any(text: str, endings: Sequence[str]) -> str:
    """Return the text up to the first of the endings in it."""
    starts = [text.index(ending) for ending in endings if ending and ending in text]
    return text[: min(starts, default=len(text))]


def _without_beginning_of_any(text: str, markers: Sequence[str]) -> str:
    """Cut off the end of the text, where it may yet grow into one of the markers."""
    held = [
        length
        for marker in markers
        for length in range(1, len(marker))
        if text.endswith(marker[:length])
    ]
    return text[: len(text) - max(held, default=0)]


def _with_storable_calls(reply: Reply, text: str) -> Reply:
    """JSON can spell half a character, which neither a database nor the next prompt could hold."""
    try:
        calls = [ToolCall(*storable([call.name, call.arguments], set())) for call in reply.calls]
    except RecordError:
        return Reply(text.strip(), reasoning=reply.reasoning, malformed=True)
    return replace(reply, calls=tuple(calls))
