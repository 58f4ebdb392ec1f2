"""Compares tool calls by name and arguments. Parallel calls may come in any order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from scipy.optimize import linear_sum_assignment

from learning.rewards.meaning.comparison import BEST_NEAR_MISS, ReplyAndReference
from learning.rewards.meaning.fields import (
    Field,
    TextTest,
    differences_in,
    pair_fields,
    share_right,
    summarise,
)
from learning.rewards.meaning.free_text_fields import is_free_text_argument
from learning.rewards.meaning.loose_text import alike_in_words
from learning.rewards.meaning.words import shortened
from learning.rewards.score import Score
from learning.types.tool_calls import ToolCall, functions_in

_SHARE_FOR_RIGHT_TOOL = 1 / 3
_TIE_BREAK_DIVISOR = 100


@dataclass(frozen=True)
class CallsMatch:
    """A reply's calls beside the reference's."""

    paired: list[list[Field]]
    """The arguments of each call that has a counterpart."""
    missing: list[str]
    """The tool of each call that only the reference makes."""
    extra: list[str]
    """The tool of each call that only the reply makes."""
    has_malformed_call: bool

    @property
    def fields(self) -> list[Field]:
        return [field for arguments in self.paired for field in arguments]

    def score(self, texts_agree: TextTest) -> Score:
        """Give 1 if every call is right, and otherwise partial credit that does not pass."""
        differences = [f"a call to {name} is missing" for name in self.missing]
        differences += [f"a call to {name} is extra" for name in self.extra]
        if self.has_malformed_call:
            differences.append("a call cannot be read")
        differences += differences_in(self.fields, texts_agree)
        if not differences:
            return Score(1.0, "Every call is right.")

        call_count = len(self.paired) + len(self.missing) + len(self.extra)
        if self.has_malformed_call:
            call_count += 1
        credit = sum(_credit(arguments, texts_agree) for arguments in self.paired)
        return Score(BEST_NEAR_MISS * credit / call_count, summarise(differences))


def same_call(one: ToolCall, other: ToolCall, tools: Sequence[dict[str, Any]] = ()) -> bool:
    """Return whether two calls mean the same, as far as that can be told without a model."""
    if one.name != other.name:
        return False

    schema = _schemas_of(tools).get(one.name)
    # They are paired both ways round, since the first call's values decide what is free text.
    fields = _pair_arguments(one, other, schema) + _pair_arguments(other, one, schema)
    return all(field.is_right(alike_in_words) for field in fields)


def match_calls(comparison: ReplyAndReference) -> CallsMatch:
    """Pair each expected call with the given call of the same tool that is most like it."""
    reference_calls = comparison.reference.calls
    reply_calls = comparison.reply.calls
    schemas = _schemas_of(comparison.prompt.tools)
    tool_names = dict.fromkeys(call.name for call in (*reference_calls, *reply_calls))

    paired = []
    missing = []
    extra = []
    for name in tool_names:
        expected = [call for call in reference_calls if call.name == name]
        given = [call for call in reply_calls if call.name == name]
        paired += _best_pairs(expected, given, schemas.get(name))

        surplus = len(given) - len(expected)
        if surplus > 0:
            extra += [shortened(name)] * surplus
        else:
            missing += [shortened(name)] * -surplus

    return CallsMatch(
        paired=paired,
        missing=missing,
        extra=extra,
        has_malformed_call=comparison.reply.malformed,
    )


def _schemas_of(tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {function["name"]: function.get("parameters") for function in functions_in(tools)}


def _best_pairs(
    expected: Sequence[ToolCall], given: Sequence[ToolCall], schema: Any
) -> list[list[Field]]:
    """Pair calls of one tool one to one, so that they are as alike as they can be."""
    if not expected or not given:
        return []

    candidates = []
    likeness = []
    for expected_call in expected:
        pairings = [_pair_arguments(expected_call, call, schema) for call in given]
        candidates.append(pairings)
        likeness.append([_likeness(arguments) for arguments in pairings])

    rows, columns = linear_sum_assignment(likeness, maximize=True)
    return [candidates[row][column] for row, column in zip(rows, columns, strict=True)]


def _pair_arguments(expected: ToolCall, given: ToolCall, schema: Any) -> list[Field]:
    # Paths begin with the tool's name, so that a reason says which call it is about.
    named_schema = {"properties": {expected.name: schema}}
    is_free_text = partial(is_free_text_argument, named_schema)
    fields = pair_fields(expected.arguments, given.arguments, is_free_text, path=(expected.name,))
    return list(fields)


def _likeness(arguments: list[Field]) -> float:
    """Measure how alike two calls are.

    Free text only breaks ties, since the model may yet accept what the words do not show.
    """
    exact_share = share_right(arguments, lambda expected, given: True)
    return exact_share + share_right(arguments, alike_in_words) / _TIE_BREAK_DIVISOR


def _credit(arguments: list[Field], texts_agree: TextTest) -> float:
    """Give a call some credit for its tool, and the rest for its right arguments."""
    share = share_right(arguments, texts_agree)
    return _SHARE_FOR_RIGHT_TOOL + (1 - _SHARE_FOR_RIGHT_TOOL) * share
