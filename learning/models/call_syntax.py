"""Reads tool calls as a chat template writes them, learning from one call that it has written."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from learning.models.argument_types import typed_arguments
from learning.models.codec import MARKER
from learning.types import Reply
from learning.types.tool_calls import ToolCall, call_id

SAMPLE_CALL = ToolCall("needle", {"pin": "thread", "tack": "yarn"})
"""The call that a template is asked to write. No template has any of its words by itself."""
GEMMA_QUOTE = '<|"|>'

_NAME = r"([\w.-]+)"
_SPACE = r"\s*"
_PARSE_ERRORS = (ValueError, LookupError, TypeError, RecursionError)
_BARE_CALL_START = re.compile(r'\{\s*"name"\s*:[^,]*,\s*"(parameters|arguments)"')
_GEMMA_CALL = re.compile(rf"\s*call:{_NAME}\s*(\{{.*\}})\s*", re.DOTALL)
_GEMMA_BARE_KEY = re.compile(r'(?<=[{,])\s*([^\s{}\[\],:"][^{}\[\],:"]*):')
_decode_json = json.JSONDecoder().raw_decode


class CallSyntax(ABC):
    """One way of writing tool calls.

    A subclass is built from the text that a template wrote for `SAMPLE_CALL`. It raises ValueError
    if that text is in another syntax.
    """

    opener: str
    """The text with which a reply's calls begin."""

    def read(self, text: str, tools: Sequence[Any]) -> Reply:
        """Split text into content and calls. With a malformed call, all of it stays content."""
        content, opener, rest = text.partition(self.opener)
        if not opener:
            return Reply(text.strip())
        with suppress(*_PARSE_ERRORS):
            if calls := self._calls_in(opener + rest, tools):
                content += self._text_between_calls(rest)
                return Reply(content.strip(), tuple(calls))
        return Reply(text.strip(), malformed=True)

    @abstractmethod
    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        """Read the calls in text that begins with the opener."""

    def _text_between_calls(self, text: str) -> str:
        """Return the content that stands among the calls. Most syntaxes have none."""
        return ""


class JsonCalls(CallSyntax):
    """A marker and then a JSON object that holds the name, as in Hermes and Qwen3."""

    def __init__(self, sample: str) -> None:
        before_name, _, _ = sample.partition(SAMPLE_CALL.name)
        before_object, brace, _ = before_name.partition("{")
        # Some templates write all the calls as one list.
        self.opener = before_object.removesuffix("[").strip()
        if not (brace and self.opener):
            raise ValueError(sample)

    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        calls: list[ToolCall] = []
        rest = text
        while self.opener in rest:
            _, _, rest = rest.partition(self.opener)
            rest = rest.lstrip()
            parsed, end = _decode_json(rest)
            rest = rest[end:].lstrip()
            if rest and not MARKER.match(rest):
                raise ValueError(rest)

            objects = parsed if isinstance(parsed, list) else [parsed]
            calls += [_call_of(fields) for fields in objects]
        return calls


class BareJsonCalls(CallSyntax):
    """A JSON object that holds the name, with no marker, as in Llama 3.1."""

    opener = "{"

    def __init__(self, sample: str) -> None:
        if not sample.startswith(self.opener):
            raise ValueError(sample)

    def read(self, text: str, tools: Sequence[Any]) -> Reply:
        reply = super().read(text, tools)
        # With no marker, a brace may as well begin an answer in JSON, or be part of a sentence.
        if reply.malformed and not _BARE_CALL_START.search(text):
            return Reply(reply.content)
        return reply

    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        calls = []
        start = text.find(self.opener)
        while start >= 0:
            fields, end = _decode_json(text, start)
            calls.append(_call_of(fields))
            start = text.find(self.opener, end)
        return calls


class NamedJsonCalls(CallSyntax):
    """A name and then its arguments as JSON, as in Mistral's later models."""

    def __init__(self, sample: str) -> None:
        before_name, _, after_name = sample.partition(SAMPLE_CALL.name)
        before_arguments, first_key, _ = after_name.partition('{"pin"')
        if not first_key:
            raise ValueError(sample)
        self.opener = _opener_in(before_name)
        self._head = re.compile(_name_pattern(before_name) + _flexible_pattern(before_arguments))

    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        calls = []
        end = 0
        while head := self._head.search(text, end):
            arguments, end = _decode_json(text, head.end())
            calls.append(ToolCall(head[1], arguments))
        return calls


class TaggedCalls(CallSyntax):
    """A name and then one tag for each argument, as in Qwen3.5, Nemotron and GLM.

    A call is `head`, then `key_open` KEY `value_open` VALUE `value_close` for each, then `tail`.
    """

    def __init__(self, sample: str) -> None:
        # The sample has two arguments, so what lies between them closes a value and opens a key.
        pieces = re.split("pin|thread|tack|yarn", sample)
        before_arguments, self.value_open, between_arguments, _, after_arguments = pieces
        closer = re.match(rf"(\s*)({MARKER.pattern})\s*", between_arguments)
        if not closer:
            raise ValueError(sample)
        self.value_close = closer[0]
        self.key_open = between_arguments.removeprefix(self.value_close)
        self.head = before_arguments.removesuffix(self.key_open)
        self.tail = after_arguments.removeprefix(self.value_close)

        before_name, _, _ = before_arguments.partition(SAMPLE_CALL.name)
        self.opener = _opener_in(before_name)
        self._name = re.compile(_name_pattern(before_name))
        self._argument = self._argument_pattern(end_padding=closer[1], end_marker=closer[2])

    def _argument_pattern(self, *, end_padding: str, end_marker: str) -> re.Pattern[str]:
        """Match one argument, with a group for its key and a group for its value."""
        start_marker = self.value_open.rstrip()
        start_padding = self.value_open.removeprefix(start_marker)
        parts = [
            re.escape(self.key_open),
            r"\s*([^<>\n]+?)",
            _flexible_pattern(start_marker).removesuffix(_SPACE),
            # Only the template's own padding is trimmed, since indentation may be part of a value.
            f"(?:{re.escape(start_padding)})?",
            "(.*?)",
            f"(?:{re.escape(end_padding)})?",
            re.escape(end_marker),
        ]
        return re.compile("".join(parts), re.DOTALL)

    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        # Splitting gives each call's name and then its body, in turn.
        _, *pieces = self._name.split(text)
        names = pieces[::2]
        bodies = pieces[1::2]

        calls = []
        for name, body in zip(names, bodies, strict=True):
            unmatched = self._argument.sub("", body)
            if self.key_open in unmatched:
                raise ValueError(body)
            texts = dict(self._argument.findall(body))
            calls.append(ToolCall(name, typed_arguments(name, texts, tools)))
        return calls


class GemmaCalls(CallSyntax):
    """Gemma 4's form, which is JSON with bare keys and with a control token for a quote."""

    opener = "<|tool_call>"
    closer = "<tool_call|>"

    def __init__(self, sample: str) -> None:
        if not sample.startswith(self.opener):
            raise ValueError(sample)

    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        calls = []
        for block in text.split(self.opener)[1:]:
            call_text, _, _ = block.partition(self.closer)
            match = _GEMMA_CALL.fullmatch(call_text)
            if not match:
                raise ValueError(call_text)
            name, arguments_text = match.groups()
            arguments = json.loads(self._as_json(arguments_text))
            calls.append(ToolCall(name, arguments))
        return calls

    def _text_between_calls(self, text: str) -> str:
        # The template writes a turn's text after its calls.
        content = ""
        for block in text.split(self.opener):
            _, _, after_call = block.partition(self.closer)
            content += after_call
        return content

    def _as_json(self, arguments: str) -> str:
        """Rewrite the arguments as JSON, with quotes around their keys and their strings."""
        pieces = []
        for position, piece in enumerate(arguments.split(GEMMA_QUOTE)):
            is_quoted = position % 2 == 1
            if is_quoted:
                pieces.append(json.dumps(piece))
            else:
                pieces.append(_GEMMA_BARE_KEY.sub(_quote_key, piece))
        return "".join(pieces)


def learn_call_syntax(sample: str) -> CallSyntax | None:
    """Return the syntax that reads `SAMPLE_CALL` back from `sample`, if any does."""
    sample = sample.strip()
    expected = Reply(calls=(SAMPLE_CALL,))
    for syntax_class in (GemmaCalls, JsonCalls, BareJsonCalls, NamedJsonCalls, TaggedCalls):
        with suppress(ValueError):
            syntax = syntax_class(sample)
            if syntax.read(sample, tools=()) == expected:
                return syntax
    return None


def _call_of(fields: dict[str, Any]) -> ToolCall:
    name = str(fields["name"])
    if "arguments" in fields:
        return ToolCall(name, fields["arguments"])
    return ToolCall(name, fields["parameters"])


def _quote_key(key: re.Match[str]) -> str:
    return json.dumps(key[1].strip()) + ":"


def _opener_in(before_name: str) -> str:
    """Return the marker that a call begins with, or else all that comes before its name."""
    if marker := MARKER.match(before_name):
        return marker[0]
    return before_name.strip()


def _name_pattern(before_name: str) -> str:
    """Match a call's name, from the last marker before it.

    What comes before that marker may stand once for several calls.
    """
    markers = list(MARKER.finditer(before_name))
    start = markers[-1].start() if markers else 0
    return _flexible_pattern(before_name[start:]) + _NAME


def _flexible_pattern(text: str) -> str:
    """Match text with any whitespace where it has some, and with any call id."""
    words = [re.escape(word) for word in text.split()]
    pattern = _SPACE + _SPACE.join(words) + _SPACE
    return pattern.replace(call_id(0), r"\w+")
