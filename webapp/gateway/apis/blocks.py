"""Reads a chat reply as the blocks in which both translated APIs send it, one after another."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

from learning.clients.inference import InferenceError
from learning.formats.parts import Json
from learning.formats.streams.openai_chat import StreamedMessage
from learning.types.json_values import dump_json, parse_if_json

Kind = Literal["reasoning", "text", "refusal", "call"]

# Mistral's templates take no id of another length.
_CALL_ID_LENGTH = 9
_KEEP_ALIVE = b": waiting\n\n"


@dataclass
class Block:
    """A reply's reasoning, its text, its refusal, or one of its tool calls."""

    kind: Kind
    text: str
    """For a tool call, its arguments."""
    number: int = 0
    """A tool call's position among the reply's calls."""
    call_id: str = ""
    name: str = ""

    @property
    def source(self) -> tuple[Kind, int]:
        return self.kind, self.number

    @property
    def arguments(self) -> Json | None:
        """Return a tool call's arguments, if they are a whole JSON object."""
        parsed = parse_if_json(self.text)
        return parsed if isinstance(parsed, dict) else None


@dataclass(frozen=True)
class TokenCounts:
    """A reply's usage. What the server has not reported is zero."""

    prompt: int
    cached: int
    completion: int
    reasoning: int

    @classmethod
    def of(cls, reply: Json) -> "TokenCounts":
        return cls(
            prompt=_count_at(reply, "usage", "prompt_tokens"),
            cached=_count_at(reply, "usage", "prompt_tokens_details", "cached_tokens"),
            completion=_count_at(reply, "usage", "completion_tokens"),
            reasoning=_count_at(reply, "usage", "completion_tokens_details", "reasoning_tokens"),
        )


def _count_at(value: Any, *path: str) -> int:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if type(value) is int else 0


@contextmanager
def _blaming_the_server() -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError, LookupError, RecursionError) as error:
        raise InferenceError("The model server's reply is not a chat completion.") from error


def blocks_of(reply: Json) -> list[Block]:
    """Return the blocks of a whole chat completion, or raise `InferenceError`."""
    with _blaming_the_server():
        message = reply["choices"][0]["message"]
        calls = message.get("tool_calls") or []
        numbered = [call | {"index": index} for index, call in enumerate(calls)]
        # A whole message may take any of the shapes that a stream's deltas do.
        assembled = StreamedMessage()
        assembled.add(message | {"tool_calls": numbered})
        blocks = _blocks_in(assembled.as_json())

    for block in blocks:
        if block.kind == "call" and not block.text.strip():
            block.text = "{}"
    return blocks


def _blocks_in(message: Json) -> list[Block]:
    if isinstance(message["content"], list):
        raise InferenceError(
            "The model's reply has more than text, which only /v1/chat/completions passes on."
        )
    texts = [
        Block("reasoning", message.get("reasoning_content") or message.get("reasoning") or ""),
        Block("text", message["content"] or ""),
        Block("refusal", message.get("refusal") or ""),
    ]
    blocks = [block for block in texts if block.text]
    for number, call in enumerate(message.get("tool_calls") or []):
        function = call["function"]
        name = function["name"] or ""
        blocks.append(Block("call", function["arguments"], number, str(call["id"]), name))

    if not all(isinstance(block.text, str) for block in blocks):
        raise TypeError("A block's text is not a string.")
    return blocks


def encode_named_event(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), dump_json(event))


class BlockWriter(ABC):
    """A `ReplyWriter` for an API in which each block ends before the next begins.

    A chat stream has no such order, so a piece waits while an earlier tool call is unfinished.
    """

    def __init__(self, call_id: str) -> None:
        self._call_id = call_id
        self._message = StreamedMessage()
        self._has_started = False
        self._sent: list[Block] = []
        """The blocks as far as they have been sent. Only the last is open."""
        self._sent_lengths: dict[tuple[Kind, int], int] = {}

    @abstractmethod
    def _start(self) -> list[Json]:
        """Return the events that begin the stream."""

    @abstractmethod
    def _open(self, index: int, block: Block) -> list[Json]:
        """Return the events that begin a block, which has no text yet."""

    @abstractmethod
    def _grow(self, index: int, block: Block, piece: str) -> list[Json]:
        """Return the events that add a piece to a block."""

    @abstractmethod
    def _close(self, index: int, block: Block, reply: Json | None) -> list[Json]:
        """Return the events that end a block. `reply` is given with the last block."""

    @abstractmethod
    def _end(self, reply: Json) -> list[Json]:
        """Return the events that end the stream."""

    def _is_shown(self, block: Block) -> bool:
        return True

    def _encode(self, events: list[Json]) -> bytes:
        return b"".join(encode_named_event(event) for event in events)

    def checked(self, reply: Json) -> Json:
        """Give an id to each tool call that has none, since its result must name it."""
        calls = [block for block in blocks_of(reply) if block.kind == "call"]
        if not all(call.name for call in calls):
            raise InferenceError("The model's reply has a tool call with no name.")

        tool_calls = reply["choices"][0]["message"].get("tool_calls") or []
        for number, call in enumerate(tool_calls):
            if not call.get("id"):
                call["id"] = f"{self._call_id}{number}"[-_CALL_ID_LENGTH:]
        return reply

    def events(self, chunks: list[Json]) -> bytes:
        with _blaming_the_server():
            for chunk in chunks:
                for choice in chunk["choices"]:
                    if not choice.get("index"):
                        self._message.add(choice.get("delta") or {})
            blocks = _blocks_in(self._message.as_json())

        events = [] if self._has_started else self._start()
        self._has_started = True
        events += self._advance(blocks, is_final=False)
        # A proxy closes a connection that stays silent, as it would during hidden reasoning.
        return self._encode(events) or _KEEP_ALIVE

    def last_events(self, reply: Json) -> bytes:
        events = self._advance(blocks_of(reply), is_final=True)
        if self._sent:
            events += self._close(len(self._sent) - 1, self._sent[-1], reply)
        return self._encode(events + self._end(reply))

    def _advance(self, blocks: list[Block], *, is_final: bool) -> list[Json]:
        """Return the events for as much of the blocks' unsent text as can be sent now."""
        open_source = self._sent[-1].source if self._sent else None
        open_one_first = sorted(blocks, key=lambda block: block.source != open_source)

        events = []
        for block in filter(self._is_shown, open_one_first):
            piece = block.text[self._sent_lengths.get(block.source, 0) :]
            if block.source != open_source:
                is_call = block.kind == "call"
                is_sent = block.source in self._sent_lengths and (is_call or not piece)
                if is_sent:
                    continue
                if not is_final and not self._can_open(block):
                    break
                events += self._begin(block)
            if piece:
                self._sent[-1].text += piece
                self._sent_lengths[block.source] = len(block.text)
                events += self._grow(len(self._sent) - 1, self._sent[-1], piece)
        return events

    def _can_open(self, block: Block) -> bool:
        """Say whether a block can begin before the reply has ended."""
        if self._sent and self._sent[-1].kind == "call" and self._sent[-1].arguments is None:
            return False
        if block.kind != "call":
            return True
        return bool(block.call_id and block.name) and block.text.lstrip().startswith("{")

    def _begin(self, block: Block) -> list[Json]:
        index = len(self._sent)
        events = self._close(index - 1, self._sent[-1], None) if self._sent else []
        self._sent.append(replace(block, text=""))
        return events + self._open(index, self._sent[-1])
