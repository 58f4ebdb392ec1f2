"""Ranks unlabelled replies by what a label on each would teach.

A label is worth the traffic that it speaks for, and counts for more where the policy, or the
labels nearby, leave the answer in doubt. A flag is also weighed by what it is likely to say.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learning.rewards.presets import common_short_answers
from learning.rewards.reward_model.query_space import QuerySpace
from learning.rewards.reward_model.types import Embed
from learning.selection.coverage import Array, Coverage
from learning.selection.estimates import (
    answer_probabilities,
    chances_by_confidence,
    confidence_ranks,
)
from learning.selection.types import Ranking, RecordedReply

# Among a few answers, the neighbours' doubt is the better guide, so the policy's counts for less.
_POLICY_DOUBT_WEIGHT = 0.2
# Where answers are open, even the queries that the policy is sure of need examples.
_LEAST_NEED = 0.5


@dataclass(frozen=True)
class _Outlook:
    """What is expected of each reply. Every array has the shape [replies]."""

    chance_right: Array
    need: Array
    """How much its query needs a label nearby."""
    flag_value: Array
    """How much a flag on it would teach."""
    is_settled: Array
    """Whether another flag near it would teach little."""


def rank_replies(replies: Sequence[RecordedReply], embed: Embed, count: int) -> Ranking:
    """Return the next `count` replies to label. Each differs from those that come before it."""
    is_open = np.array([not reply.is_labelled for reply in replies])
    if not is_open.any():
        return Ranking(with_corrections=[], flags_only=[], probably_right=[])

    queries = [reply.query for reply in replies]
    coverage = Coverage.of(QuerySpace(embed, queries)(queries))
    references = [reply.reference for reply in replies if reply.reference is not None]
    if answers := common_short_answers(references):
        outlook = _among_few_answers(replies, answers, coverage)
    else:
        outlook = _with_open_answers(replies)

    after_references = coverage.after(np.flatnonzero(_has_reference(replies)))
    after_flags = coverage.after(np.flatnonzero(outlook.is_settled))
    flag_usefulness = is_open * outlook.flag_value
    return Ranking(
        with_corrections=after_references.pick(count, need=outlook.need, usefulness=is_open),
        flags_only=after_flags.pick(count, need=outlook.need, usefulness=flag_usefulness),
        probably_right=np.flatnonzero(is_open & (outlook.chance_right > 0.5)).tolist(),
    )


def _among_few_answers(
    replies: Sequence[RecordedReply], answers: list[str], coverage: Coverage
) -> _Outlook:
    """Prefer the flags that could go either way, since either verdict narrows the choice."""
    probabilities = answer_probabilities(replies, answers, coverage)
    column_of = {answer: column for column, answer in enumerate(answers)}
    columns = np.array([column_of.get(reply.text, -1) for reply in replies])
    chance_right = probabilities[np.arange(len(replies)), columns]

    # A reply that is no known answer is right only as often as its model is.
    confidence = confidence_ranks(replies)
    is_unknown = columns == -1
    chance_right[is_unknown] *= chances_by_confidence(replies, confidence)[is_unknown]

    neighbours_doubt = 1 - probabilities.max(axis=1)
    return _Outlook(
        chance_right=chance_right,
        need=neighbours_doubt + _POLICY_DOUBT_WEIGHT * (1 - confidence),
        flag_value=chance_right * (1 - chance_right),
        is_settled=np.array([reply.is_labelled for reply in replies]),
    )


def _with_open_answers(replies: Sequence[RecordedReply]) -> _Outlook:
    """Prefer the flags that will be good: those give whole examples, and bad ones give none."""
    confidence = confidence_ranks(replies)
    chance_right = chances_by_confidence(replies, confidence)
    return _Outlook(
        chance_right=chance_right,
        need=_LEAST_NEED + 1 - confidence,
        flag_value=chance_right,
        is_settled=_has_reference(replies),
    )


def _has_reference(replies: Sequence[RecordedReply]) -> Array:
    return np.array([reply.reference is not None for reply in replies])
