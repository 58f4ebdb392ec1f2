"""Ends sampling at a request's stop strings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from learning.models.chat import ChatRenderer
from learning.models.codec import Codec


@dataclass(frozen=True)
class StopStrings:
    """Looks for stop strings in the same text as the reply's parser reads."""

    strings: tuple[str, ...]
    codec: Codec
    hidden_tokens: frozenset[int]

    @classmethod
    def of(cls, chat: ChatRenderer, strings: Sequence[str]) -> Self | None:
        """Return the condition for these strings, or None if all are empty."""
        non_empty = tuple(string for string in strings if string)
        if not non_empty:
            return None
        return cls(non_empty, chat.codec, chat.hidden_tokens)

    def ends(self, tokens: Sequence[int]) -> bool:
        """Tell whether the last token completes one of the strings."""
        # A token holds a byte at least. One more is taken, as a decoder may trim the first.
        longest = max(len(string.encode(errors="replace")) for string in self.strings)
        newest_first = (token for token in reversed(tokens) if token not in self.hidden_tokens)
        last_tokens = list(islice(newest_first, longest + 1))
        last_tokens.reverse()
        text = self.codec.decode(last_tokens)
        return any(string in text for string in self.strings)
