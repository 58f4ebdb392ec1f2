"""What the reward model asks of an embedder. It is apart from `Embedder`, which imports torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray


class EmbeddedWords(NamedTuple):
    """A text's words, each embedded in its context."""

    spans: list[tuple[int, int]]
    """Where each word begins and ends in the text."""
    vectors: NDArray[Any]
    """One row for each word."""


class Embed(Protocol):
    """Embeds whole texts, or each of their words."""

    def __call__(self, texts: Sequence[str]) -> NDArray[Any]:
        """Return a unit vector for each text, with the shape [texts, width]."""

    def words(self, texts: Sequence[str]) -> list[EmbeddedWords]:
        """Return the words of each text."""
