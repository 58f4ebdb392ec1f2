"""Reduces a prompt and its reply to the two texts that the reward model embeds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from learning.types import Answer, Prompt, Reply, text_of

_SHORTEST_COPIED = 3
_MOST_WORDS_IN_A_VALUE = 3


class Wording(NamedTuple):
    """A query and a reply, as the reward model reads them."""

    query: str
    reply: str

    @classmethod
    def of(cls, prompt: Prompt, reply: Reply) -> Self:
        """Return the wording of a reply to a prompt.

        Tool calls are reduced to their shape, since an id that was right once is wrong elsewhere.
        """
        if not reply.calls:
            return cls(prompt.query, reply.content.strip())

        message_texts = [text_of(message) for message in prompt.messages]
        context = "\n".join(message_texts).casefold()
        shapes = []
        for call in reply.calls:
            arguments = ", ".join(_argument_shapes(call.arguments, "", context))
            shapes.append(f"{call.name}({arguments})")
        return cls(prompt.query, " ".join(sorted(shapes)))


def wordings_of(answers: Sequence[Answer]) -> list[Wording]:
    """Return the wording of each answer."""
    return [Wording.of(answer.task.prompt, answer.reply) for answer in answers]


def _argument_shapes(value: Any, name: str, context: str) -> Iterator[str]:
    """Yield "name=shape" for each innermost value."""
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _argument_shapes(value[key], key, context)
    elif isinstance(value, list):
        for item in value:
            yield from _argument_shapes(item, name, context)
    else:
        yield f"{name}={_shape_of(str(value), context)}"


def _shape_of(text: str, context: str) -> str:
    if len(text) >= _SHORTEST_COPIED and text.casefold() in context:
        return "<copied>"
    if len(text.split()) > _MOST_WORDS_IN_A_VALUE:
        return "<text>"
    return text
