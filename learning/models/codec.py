"""Converts text to token ids and back."""

import pickle
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
"""Matches what templates delimit with, such as <|im_end|>, </tool_call> and [INST]."""

_CACHED_CHARACTERS = 4_000_000
_MATCHES_NOTHING = "(?!)"


class Codec:
    """Wraps a tokenizer. It caches recent turns, and is cheap to send to another process."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._segments: dict[str, tuple[int, ...]] = {}
        self._cached_characters = 0

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        """Return the id of each control token, by its text."""
        named = set(self.tokenizer.all_special_tokens)
        return {
            token.content: token_id
            for token_id, token in self.tokenizer.added_tokens_decoder.items()
            if token.special or token.content in named
        }

    def encode(self, text: str) -> tuple[int, ...]:
        """Return the token ids of a text, with no special tokens added."""
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def encode_prompt(self, text: str) -> tuple[int, ...]:
        """Return what `encode` returns, without encoding again the turns of an earlier prompt."""
        segments = []
        start = 0
        for boundary in self._boundary.finditer(text):
            end = boundary.start()
            segments.append(self._encode_segment(text[start:end]))
            start = end
        segments.append(self._encode_segment(text[start:]))
        return tuple(chain.from_iterable(segments))

    def decode(self, tokens: Sequence[int], hidden: frozenset[int] = frozenset()) -> str:
        """Return the text of all tokens but the `hidden` ones. Control tokens are spelled out."""
        visible = [token for token in tokens if token not in hidden]
        return str(self.tokenizer.decode(visible))

    def id_of(self, marker: str) -> int | None:
        """Return the id of a marker that is one token."""
        tokens = self.encode(marker)
        if len(tokens) == 1 and self.decode(tokens).strip() == marker:
            return tokens[0]
        return None

    @cached_property
    def _boundary(self) -> re.Pattern[str]:
        """Match the control tokens before which text can be cut without changing its ids."""
        added = list(self.tokenizer.added_tokens_decoder.values())
        all_added = "\n".join(token.content for token in added)
        boundaries = []
        for token in added:
            depends_on_context = token.lstrip or token.single_word or token.normalized
            if not token.special or depends_on_context:
                continue
            # A token that is also a part of a longer one would cut that one in two.
            if all_added.count(token.content) == 1:
                boundaries.append(token.content)
        return any_of(boundaries)

    def _encode_segment(self, segment: str) -> tuple[int, ...]:
        """Encode the text between two boundaries, through a cache that is emptied when full."""
        tokens = self._segments.get(segment)
        if tokens is not None:
            return tokens

        if self._cached_characters > _CACHED_CHARACTERS:
            self._segments = {}
            self._cached_characters = 0
        tokens = self.encode(segment)
        self._segments[segment] = tokens
        self._cached_characters += len(segment)
        return tokens

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.tokenizer)

    def __reduce__(self) -> tuple[Any, ...]:
        # Ranks exchange it at every step, and rebuilding a large vocabulary takes a second.
        return _unpickle, (self._pickled,)


@lru_cache(maxsize=2)
def _unpickle(pickled: bytes) -> Codec:
    codec = Codec(pickle.loads(pickled))
    codec._pickled = pickled
    return codec


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Match any of these texts, and prefer the longest. With none, match nothing."""
    alphabetical = sorted(set(texts))
    longest_first = sorted(alphabetical, key=len, reverse=True)
    pattern = "|".join(re.escape(text) for text in longest_first)
    return re.compile(pattern or _MATCHES_NOTHING)
