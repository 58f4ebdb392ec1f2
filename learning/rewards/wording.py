"""A reply as the learned term reads it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from learning.types import Prompt, Reply, text_of

_SHORTEST_COPIED = 3
_MOST_WORDS_IN_A_VALUE = 3


class Wording(NamedTuple):
    query: str
    reply: str

    @classmethod
    def of(cls, prompt: Prompt, reply: Reply) -> Self:
        """Tool calls are reduced to their shape, since an id that was right once is wrong here."""
        if not reply.calls:
            return cls(prompt.query, reply.content.strip())
        context = "\n".join(map(text_of, prompt.messages)).casefold()
        shapes = [
            f"{call.name}({', '.join(_arguments(call.arguments, '', context))})"
            for call in reply.calls
        ]
        return cls(prompt.query, " ".join(sorted(shapes)))


def _arguments(value: Any, name: str, context: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _arguments(value[key], key, context)
    elif isinstance(value, list):
        for item in value:
            yield from _arguments(item, name, context)
    elif len(text := str(value)) >= _SHORTEST_COPIED and text.casefold() in context:
        yield f"{name}=<copied>"
    elif len(text.split()) > _MOST_WORDS_IN_A_VALUE:
        yield f"{name}=<text>"
    else:
        yield f"{name}={text}"
