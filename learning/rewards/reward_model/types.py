"""The type of a function that embeds texts. It is apart from `Embedder`, which imports torch."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

Embed = Callable[[Sequence[str]], NDArray[Any]]
