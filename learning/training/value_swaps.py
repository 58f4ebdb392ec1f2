"""Varies examples whose JSON reply copies values from the input, so that the policy learns to copy.

From a few dozen examples, a model learns their values by heart. Here "Book Leeds for Monday" can
become "Book York for Monday", in the request and in the reply, if another example has York there.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learning.rewards.reward_model.fields.layout import Layout, ParsedReply, find_all
from learning.types import Message, Prompt, Reply, SftExample, text_of
from learning.types.json_values import parse_if_json

_CHANCE_OF_A_SWAP = 0.6
# With more examples than this, they vary enough by themselves.
_MAX_EXAMPLES = 2000
_MAX_VALUES = 100


@dataclass(frozen=True)
class _Slot:
    """A value that stands once in the request and once in the reply."""

    text: str
    in_request: tuple[int, int]
    in_reply: tuple[int, int]
    pool: object
    """Names the values that can take its place: its field's, in replies with the same choices."""


class ValueSwapper:
    """Swaps copied values between examples. An example that has none is left as it is."""

    def __init__(self, examples: Sequence[SftExample]) -> None:
        self._slots: dict[str, list[_Slot]] = {}
        self._pools = defaultdict[object, list[str]](list)

        extractions = [example for example in examples if _is_an_extraction(example)]
        if not extractions or len(extractions) > _MAX_EXAMPLES:
            return
        references = [parse_if_json(example.reply.content) for example in extractions]
        layout = Layout.of([_request(example) for example in extractions], references)

        for example, reference in zip(extractions, references, strict=True):
            parsed = layout.parse(reference)
            # Free text, such as a summary, may depend on any value.
            if layout.free_paths.isdisjoint(parsed.choices):
                self._slots[example.id] = _find_slots(example, parsed)
                for slot in self._slots[example.id]:
                    self._pools[slot.pool].append(slot.text)

    def vary(self, example: SftExample, rng: np.random.Generator) -> SftExample:
        """Return the example with some of its values swapped."""
        request_edits = {}
        reply_edits = {}
        for slot in self._slots.get(example.id, ()):
            if rng.random() < _CHANCE_OF_A_SWAP:
                pool = self._pools[slot.pool]
                text = pool[rng.integers(len(pool))]
                request_edits[slot.in_request] = text
                reply_edits[slot.in_reply] = _as_json(text)
        if not request_edits:
            return example

        prompt = example.prompt
        request: Message = {"role": "user", "content": _edited(_request(example), request_edits)}
        return replace(
            example,
            prompt=Prompt.of([*prompt.messages[:-1], request], prompt.tools, prompt.settings),
            reply=Reply(_edited(example.reply.content, reply_edits)),
        )


def _is_an_extraction(example: SftExample) -> bool:
    """Say whether the example answers a user's message with JSON, and with nothing else."""
    reply = example.reply
    if reply.calls or reply.reasoning or isinstance(parse_if_json(reply.content), str):
        return False
    messages = example.prompt.messages
    return bool(messages) and messages[-1]["role"] == "user"


def _request(example: SftExample) -> str:
    return text_of(example.prompt.messages[-1])


def _as_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _find_slots(example: SftExample, parsed: ParsedReply) -> list[_Slot]:
    """Return the values that can be swapped without making the reply wrong."""
    request = _request(example)
    reply = example.reply.content
    choices = tuple(sorted(parsed.choices.items()))

    if len(parsed.copied) > _MAX_VALUES:
        return []

    matches = [find_all(value.text, request) for value in parsed.copied]
    # A value that is not in the request may have been worked out from one that is.
    if not all(matches):
        return []

    values_at_character = np.zeros(len(request), int)
    for value_matches in matches:
        for match in value_matches:
            values_at_character[match.start() : match.end()] += 1

    slots = []
    for value, [match, *repeats] in zip(parsed.copied, matches, strict=True):
        literal = _as_json(value.text)
        overlaps = values_at_character[match.start() : match.end()].max() > 1
        is_clear_in_request = not repeats and not overlaps
        if is_clear_in_request and match[0] == value.text and reply.count(literal) == 1:
            start = reply.index(literal)
            in_reply = (start, start + len(literal))
            slots.append(_Slot(value.text, match.span(), in_reply, pool=(value.tag, choices)))
    return slots


def _edited(text: str, edits: dict[tuple[int, int], str]) -> str:
    """Replace each span of a text, the last first so that the others stay where they are."""
    for (start, end), replacement in sorted(edits.items(), reverse=True):
        text = text[:start] + replacement + text[end:]
    return text
