"""The parts of a reply that say something: its JSON values, unless they echo the question."""

from collections.abc import Iterator, Sequence
from typing import Any

from learning.rewards.meaning.fields import Path
from learning.rewards.meaning.words import words_in
from learning.types import Message, text_of
from learning.types.json_values import MAX_DEPTH

# A shorter message, such as a name or an id, is rightly repeated whole.
_FEWEST_WORDS_IN_ECHO = 4
# A message of this many words is a document, and copying this many of them in a row is an echo.
_WORDS_IN_LONG_ECHO = 150


def leaves_of(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each innermost value with its path. A null or a blank string counts as left out."""
    if len(path) >= MAX_DEPTH:
        return

    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves_of(child, (*path, key))
    elif isinstance(value, list):
        for position, child in enumerate(value):
            yield from leaves_of(child, (*path, position))
    elif value is not None and str(value).strip():
        yield path, value


class Question:
    """The user's last message, which a reply must not simply hand back."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._words: list[str] = []
        for message in reversed(messages):
            if message["role"] == "user":
                self._words = words_in(text_of(message))
                break
        self._text = " ".join(self._words)

    def is_echoed_by(self, text: str) -> bool:
        """Say whether the text has all of the message, or is a long stretch of it."""
        words = words_in(text)
        if len(self._words) >= _FEWEST_WORDS_IN_ECHO and self._text in " ".join(words):
            return True
        # The first and the last word may have been cut in two.
        return len(words) >= _WORDS_IN_LONG_ECHO and " ".join(words[1:-1]) in self._text
