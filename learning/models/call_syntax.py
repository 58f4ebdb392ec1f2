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
GEMMA_QUOTE = '<|"|>'

_NAME = r"([\w.-]+)"
_SPACE = r"\s*"
_UNREADABLE = (ValueError, LookupError, TypeError, RecursionError)
_decode_json = json.JSONDecoder().raw_decode


class CallSyntax(ABC):
    """Each kind is built from `SAMPLE_CALL` as written, and raises ValueError if it is another."""

    opener: str
    """The text with which a reply's calls begin."""

    def read(self, text: str, tools: Sequence[Any]) -> Reply:
        """Split text into content and calls. With a malformed call, all of it stays content."""
        content, opener, rest = text.partition(self.opener)
        if not opener:
            return Reply(text.strip())
        with suppress(*_UNREADABLE):
            if calls := self._calls_in(opener + rest, tools):
                return Reply((content + self._text_between_calls(rest)).strip(), tuple(calls))
        return Reply(text.strip(), malformed=True)

    @abstractmethod
    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        """Read the calls in text that begins with the opener."""

    def _text_between_calls(self, text: str) -> str:
        return ""


class JsonCalls(CallSyntax):
    """A marker and then a JSON object that holds the name, as in Hermes and Qwen3."""

    def __init__(self, sample: str) -> None:
        lead, brace, _ = sample.partition(SAMPLE_CALL.name)[0].partition("{")
        self.opener = lead.removesuffix("[").strip()
        if not (brace and self.opener):
            raise ValueError(sample)

    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        calls: list[ToolCall] = []
        rest = text
        while self.opener in rest:
            rest = rest.partition(self.opener)[2].lstrip()
            found, end = _decode_json(rest)
            rest = rest[end:].lstrip()
            if rest and not MARKER.match(rest):
                raise ValueError(rest)
            calls += map(_call_of, found if isinstance(found, list) else [found])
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
        was_meant_as_call = re.search(r'\{\s*"name"\s*:[^,]*,\s*"(parameters|arguments)"', text)
        return Reply(reply.content) if reply.malformed and not was_meant_as_call else reply

    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        calls = []
        end = 0
        while (start := text.find(self.opener, end)) >= 0:
            found, end = _decode_json(text, start)
            calls.append(_call_of(found))
        return calls


class NamedJsonCalls(CallSyntax):
    """A name and then its arguments as JSON, as in Mistral's later models."""

    def __init__(self, sample: str) -> None:
        lead, _, rest = sample.partition(SAMPLE_CALL.name)
        before_arguments, found, _ = rest.partition('{"pin"')
        if not found:
            raise ValueError(sample)
        self.opener = _opener_in(lead)
        self._head = re.compile(_name_pattern(lead) + _loosely(before_arguments))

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
        before, self.value_open, between, _, after = re.split("pin|thread|tack|yarn", sample)
        closer = re.match(rf"(\s*)({MARKER.pattern})\s*", between)
        if not closer:
            raise ValueError(sample)
        self.value_close = closer[0]
        self.key_open = between.removeprefix(self.value_close)
        self.head = before.removesuffix(self.key_open)
        self.tail = after.removeprefix(self.value_close)

        lead = before.partition(SAMPLE_CALL.name)[0]
        self.opener = _opener_in(lead)
        self._head = re.compile(_name_pattern(lead))
        # Only the template's own padding is trimmed, since indentation may be part of a value.
        opening = self.value_open.rstrip()
        padding = self.value_open.removeprefix(opening)
        self._argument = re.compile(
            rf"{re.escape(self.key_open)}\s*([^<>\n]+?){_loosely(opening).removesuffix(_SPACE)}"
            rf"(?:{re.escape(padding)})?(.*?)(?:{re.escape(closer[1])})?{re.escape(closer[2])}",
            re.DOTALL,
        )

    def _calls_in(self, text: str, tools: Sequence[Any]) -> list[ToolCall]:
        _, *pieces = self._head.split(text)
        calls = []
        for name, body in zip(pieces[::2], pieces[1::2], strict=True):
            if self.key_open in self._argument.sub("", body):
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
            written = block.partition(self.closer)[0]
            found = re.fullmatch(rf"\s*call:{_NAME}\s*(\{{.*\}})\s*", written, re.DOTALL)
            if not found:
                raise ValueError(written)
            calls.append(ToolCall(found[1], json.loads(self._as_json(found[2]))))
        return calls

    def _text_between_calls(self, text: str) -> str:
        # The template writes a turn's text after its calls.
        return "".join(block.partition(self.closer)[2] for block in text.split(self.opener))

    def _as_json(self, arguments: str) -> str:
        pieces = []
        for position, piece in enumerate(arguments.split(GEMMA_QUOTE)):
            is_quoted = position % 2 == 1
            if is_quoted:
                pieces.append(json.dumps(piece))
            else:
                pieces.append(re.sub(r'(?<=[{,])\s*([^\s{}\[\],:"][^{}\[\],:"]*):', _quoted, piece))
        return "".join(pieces)


def learn_call_syntax(sample: str) -> CallSyntax | None:
    """Return the syntax that reads `SAMPLE_CALL` back from `sample`, if any does."""
    sample = sample.strip()
    for kind in (GemmaCalls, JsonCalls, BareJsonCalls, NamedJsonCalls, TaggedCalls):
        with suppress(ValueError):
            syntax = kind(sample)
            if syntax.read(sample, ()) == Reply(calls=(SAMPLE_CALL,)):
                return syntax
    return None


def _call_of(found: dict[str, Any]) -> ToolCall:
    return ToolCall(
        str(found["name"]), found["arguments" if "arguments" in found else "parameters"]
    )


def _quoted(key: re.Match[str]) -> str:
    return json.dumps(key[1].strip()) + ":"


def _opener_in(lead: str) -> str:
    marker = MARKER.match(lead)
    return marker[0] if marker else lead.strip()


def _name_pattern(lead: str) -> str:
    """Match a call's name. What comes before the last marker may stand once for several calls."""
    starts = [marker.start() for marker in MARKER.finditer(lead)]
    return _loosely(lead[starts[-1] if starts else 0 :]) + _NAME


def _loosely(text: str) -> str:
    """Match text with any whitespace where it has some, and with any call id."""
    words = [re.escape(word) for word in text.split()]
    return (_SPACE + _SPACE.join(words) + _SPACE).replace(call_id(0), r"\w+")
