"""Ends sampling at a request's stop strings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from learning.models.chat import ChatRenderer
from learning.models.codec import Codec


@dataclass(frozen=True)
class StopStrings:
    strings: tuple[str, ...]
    codec: Codec
    hidden_tokens: frozenset[int]

    @classmethod
    def of(cls, chat: ChatRenderer, strings: Sequence[str]) -> Self | None:
        """They are looked for in the same text as the reply's parser reads."""
        given = tuple(filter(None, strings))
        return cls(given, chat.codec, chat.hidden_tokens) if given else None

    def ends(self, tokens: Sequence[int]) -> bool:
        """Tell whether the last token completes one of the strings."""
        # A token holds a byte at least. One more is taken, as a decoder may trim the first.
        window = max(len(string.encode(errors="replace")) for string in self.strings) + 1
        shown = (token for token in reversed(tokens) if token not in self.hidden_tokens)
        text = self.codec.decode([*islice(shown, window)][::-1])
        return any(string in text for string in self.strings)
