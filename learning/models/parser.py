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
    """Tell whether a request lets the model call a tool."""
    return bool(tools) and settings.tool_choice != "none"


class ReplyParser:
    """Reads one model's replies, in the form that its chat template writes them."""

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
        text = text_before_any(text, settings.stop or ())

        if self._template.is_harmony:
            reply = harmony.read_reply(text, may_call=bool(tools))
        else:
            reasoning, answer = self._split_reasoning(prompt, text, tools, settings)
            reply = self._read_answer(prompt, answer, tools)
            reply = replace(reply, reasoning=reasoning or reply.reasoning)

        if settings.parallel_tool_calls is False:
            reply = replace(reply, calls=reply.calls[:1])
        return _with_storable_calls(reply, text)

    def parse_unfinished(
        self, prompt: Sequence[int], text: str, tools: Sequence[Any], settings: RequestSettings
    ) -> Reply:
        """Return the part of an unfinished reply that no later token can change."""
        if self._response_template:
            return Reply()

        stops = settings.stop or []
        openers = self._call_openers(tools, settings)
        # The last character may lack some of its bytes.
        text = text_before_any(text.rstrip("\ufffd"), stops)
        markers = [*stops, *openers, *self._reasoning_markers]
        text = _without_partial_marker(text, markers)
        if self._template.is_harmony:
            return harmony.read_reply(text, may_call=False)

        reasoning, answer = self._split_reasoning(prompt, text, tools, settings)
        if self._markers and self._template.always_reasons and self._markers.end not in text:
            # An end marker may still come, and make reasoning of all this.
            answer = ""
        content = text_before_any(answer, openers) if openers else self._without_call_tokens(answer)
        return Reply(content.strip(), reasoning=reasoning)

    def reasoning_after(self, prompt: Sequence[int], settings: RequestSettings) -> Reasoning:
        """Tell how the reply to this prompt begins: as reasoning, as it chooses, or as answer."""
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
        """Raise a TemplateRefusal if this model's tool calls cannot be read."""
        if self._response_template and self._response_template.reads_calls:
            return
        if self._template.is_harmony or self.call_syntax:
            return
        raise TemplateRefusal(
            "Tracewheel cannot read tool calls in the form that this model's chat template "
            "writes: choose another base model."
        )

    @cached_property
    def call_syntax(self) -> CallSyntax | None:
        """Return the syntax of the model's calls, if it is a known one. Harmony is read apart."""
        if self._template.is_harmony:
            return None
        return learn_call_syntax(self.sample_call)

    @cached_property
    def sample_call(self) -> str:
        """Return `SAMPLE_CALL` as the template writes it, or an empty string if it cannot."""
        with suppress(TemplateRefusal):
            return self._turns.calls(SAMPLE_CALL)
        return ""

    @cached_property
    def hidden_tokens(self) -> frozenset[int]:
        """Return the special tokens that mean nothing to the parser, and are not in its text."""
        if self._response_template:
            return frozenset()
        known_syntax = self.sample_call + "".join(self._reasoning_markers)
        meaningful = MARKER.findall(known_syntax)
        return frozenset(
            token for text, token in self._codec.special_tokens.items() if text not in meaningful
        )

    @cached_property
    def _reasoning_markers(self) -> Sequence[str]:
        """Return the markers that set reasoning apart in this model's replies."""
        if self._template.is_harmony:
            return harmony.MARKERS
        if self._markers is None:
            return ()
        return self._markers.start, self._markers.end

    @cached_property
    def _response_template(self) -> ResponseTemplate | None:
        """Return the tokenizer's own description of replies, if it reads more than this class can.

        It is only a fallback because it differs from vLLM: it takes a reply with no end marker as
        content.
        """
        tokenizer = self._codec.tokenizer
        if self._template.is_harmony or not getattr(tokenizer, "response_template", None):
            return None

        template = ResponseTemplate(tokenizer)
        adds_reasoning = template.reads_reasoning and self._markers is None
        adds_calls = template.reads_calls and self.call_syntax is None
        return template if adds_reasoning or adds_calls else None

    def _call_openers(self, tools: Sequence[Any], settings: RequestSettings) -> list[str]:
        """Return the text with which a call begins, or nothing if no call is to be read."""
        if may_call(tools, settings) and self.call_syntax:
            return [self.call_syntax.opener]
        return []

    def _split_reasoning(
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

        endings = [markers.end]
        for opener in self._call_openers(tools, settings):
            # A call's marker ends the reasoning too, but the brace of a bare call does not.
            if MARKER.fullmatch(opener):
                endings.append(opener)
        block = text_before_any(text, endings)
        reasoning, _ = markers.split(block)
        answer = text.removeprefix(block).replace(markers.end, "")
        return reasoning, answer

    def _read_answer(self, prompt: Sequence[int], answer: str, tools: Sequence[Any]) -> Reply:
        """Split what follows the reasoning into content and calls."""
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
        """Match the special tokens that the template writes in a call."""
        markers = MARKER.findall(self.sample_call)
        return any_of(marker for marker in markers if marker in self._codec.special_tokens)


def text_before_any(text: str, endings: Sequence[str]) -> str:
    """Return the text up to the first of the endings in it."""
    end = len(text)
    for ending in endings:
        if ending and ending in text:
            end = min(end, text.index(ending))
    return text[:end]


def _without_partial_marker(text: str, markers: Sequence[str]) -> str:
    """Cut off the end of the text, where it may yet grow into one of the markers."""
    longest = 0
    for marker in markers:
        for length in range(1, len(marker)):
            if text.endswith(marker[:length]):
                longest = max(longest, length)
    return text[: len(text) - longest]


def _with_storable_calls(reply: Reply, text: str) -> Reply:
    """Replace what the calls' JSON can spell, but neither a database nor a prompt can hold.

    Half of a surrogate pair is one example. A call that is nested too deeply is malformed.
    """
    calls = []
    for call in reply.calls:
        try:
            name, arguments = storable([call.name, call.arguments], warnings=set())
        except RecordError:
            return Reply(text.strip(), reasoning=reply.reasoning, malformed=True)
        calls.append(ToolCall(name, arguments))
    return replace(reply, calls=tuple(calls))
