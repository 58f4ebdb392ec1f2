"""Cuts a long conversation into pages, each of which renders in about a second at most."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from learning.types import Message, text_of
from learning.types.json_values import as_text
from webapp.core.long_text import MAX_SHOWN_CHARACTERS
from webapp.core.markdown import markdown_cost
from webapp.projects.access import number_in
from webapp.traces.chat_rows import chat_rows

_MESSAGES_PER_PAGE = 200
_CHARACTERS_PER_PAGE = 2_000_000
_MARKDOWN_COST_PER_PAGE = 40_000
_MAX_ITEMS_PER_MESSAGE = 200
_ITEM_KEYS = ("cards", "images", "links", "others")


@dataclass(frozen=True)
class MessagePage:
    """The part of a conversation that is shown."""

    messages: Sequence[Message]
    """All the messages of the conversation."""
    positions: range
    number: int
    """The page's number, from 1."""
    count: int
    """How many pages there are."""

    def rows(self) -> list[dict[str, Any]]:
        """Return the page's `chat_rows`, each with how many of its items are `left_out`."""
        rows = chat_rows(self.messages[self.positions.start : self.positions.stop])
        for row in rows:
            row["position"] += self.positions.start
            row["left_out"] = sum(len(row[key][_MAX_ITEMS_PER_MESSAGE:]) for key in _ITEM_KEYS)
            for key in _ITEM_KEYS:
                del row[key][_MAX_ITEMS_PER_MESSAGE:]
        return rows


def page_of(messages: Sequence[Message], asked: str, otherwise_at: int = 0) -> MessagePage:
    """Return the page whose number was asked for, or else the one that holds a position."""
    starts = _page_starts(messages)
    number = number_in(asked) or sum(start <= otherwise_at for start in starts)
    number = max(1, min(number, len(starts)))
    bounds = [*starts, len(messages)]
    return MessagePage(messages, range(bounds[number - 1], bounds[number]), number, len(starts))


def _page_starts(messages: Sequence[Message]) -> list[int]:
    starts = [0]
    size = _PageSize()
    for position, message in enumerate(messages):
        # A result stays beside its call, unless the page would grow to twice its size.
        limit = 2 if message["role"] == "tool" else 1
        if size.share_of_page >= limit:
            starts.append(position)
            size = _PageSize()
        size.add(message)
    return starts


@dataclass
class _PageSize:
    items: int = 0
    characters: int = 0
    markdown: int = 0

    @property
    def share_of_page(self) -> float:
        return max(
            self.items / _MESSAGES_PER_PAGE,
            self.characters / _CHARACTERS_PER_PAGE,
            self.markdown / _MARKDOWN_COST_PER_PAGE,
        )

    def add(self, message: Message) -> None:
        text = text_of(message)
        content = message.get("content")
        parts = content if isinstance(content, list) else []
        calls = message.get("tool_calls") or []
        self.items += max(1, len(parts), len(calls))
        for shown in (text, message.get("reasoning_content") or "", *calls):
            self.characters += min(len(as_text(shown)), MAX_SHOWN_CHARACTERS)
        self.markdown += markdown_cost(text)
