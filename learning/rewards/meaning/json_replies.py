"""Compares a reply with a reference that is a JSON object or array."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from learning.rewards.meaning.comparison import BEST_NEAR_MISS, ReplyAndReference
from learning.rewards.meaning.fields import (
    Field,
    TextTest,
    differences_in,
    pair_fields,
    share_right,
    summarise,
)
from learning.rewards.meaning.free_text_fields import is_free_text_field
from learning.rewards.score import Score
from learning.types.json_values import parse_if_json

_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_CREDIT_FOR_VALID_JSON = 0.05


@dataclass(frozen=True)
class JsonMatch:
    """A reply's fields beside the reference's."""

    fields: list[Field]
    has_stray_fence: bool

    def score(self, texts_agree: TextTest) -> Score:
        """Give 1 if every field is right, and otherwise partial credit that does not pass."""
        differences = differences_in(self.fields, texts_agree)
        if not differences and not self.has_stray_fence:
            return Score(1.0, "Every field is right.")

        credit_for_fields = BEST_NEAR_MISS - _CREDIT_FOR_VALID_JSON
        credit = _CREDIT_FOR_VALID_JSON + credit_for_fields * share_right(self.fields, texts_agree)
        if self.has_stray_fence:
            fence = "It is in a code fence, which a JSON parser refuses"
            return Score(credit / 2, summarise([fence, *differences]))
        return Score(credit, summarise(differences))


def is_json(text: str) -> bool:
    """Return whether a text is one object or array, with or without a code fence around it."""
    fenced = _FENCED.fullmatch(text)
    return not isinstance(parse_if_json(fenced[1] if fenced else text), str)


def match_json(comparison: ReplyAndReference) -> JsonMatch | Score:
    """Pair the fields, or return the score of a reply that is not JSON."""
    expected, reference_is_fenced = parse_json_reply(comparison.reference.content)
    given, reply_is_fenced = parse_json_reply(comparison.reply.content)
    if isinstance(given, str):
        return Score(0.0, "It is not a valid JSON object or array.")

    is_free_text = partial(is_free_text_field, comparison.prompt.settings.json_schema)
    fields = list(pair_fields(expected, given, is_free_text))
    # A fenced reference shows that the caller copes with fences.
    return JsonMatch(fields, has_stray_fence=reply_is_fenced and not reference_is_fenced)


def parse_json_reply(text: str) -> tuple[Any, bool]:
    """Return the JSON value, or else the text, and whether the value had a fence around it."""
    value = parse_if_json(text.strip())
    if not isinstance(value, str):
        return value, False

    fenced = _FENCED.search(text)
    if fenced:
        return parse_if_json(fenced[1]), True
    return value, False
