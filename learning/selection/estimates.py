"""Estimates whether each reply is right, from its model's confidence and from nearby labels."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from learning.selection.coverage import Array, Coverage
from learning.selection.types import RecordedReply

_TEMPERATURE = 0.15
# The log-odds of being right differ by this much between a model's surest and least sure reply.
_CONFIDENCE_LOG_ODDS = 4.0
_SKILLS = np.linspace(-6, 6, 121)
_SKILL_DEVIATION = 2.0


def confidence_ranks(replies: Sequence[RecordedReply]) -> Array:
    """Rank each reply's log-probability among its model's, from 0 to 1. With none, it gets 0.5.

    Ranks are used since a fine-tuned model is far surer than it is right.
    """
    ranks = np.full(len(replies), 0.5)
    for model_rows in _rows_by_model(replies):
        rows = [row for row in model_rows if replies[row].logprob is not None]
        logprobs = np.array([replies[row].logprob for row in rows], float)
        ordered = np.sort(logprobs)
        below = np.searchsorted(ordered, logprobs, "left")
        up_to = np.searchsorted(ordered, logprobs, "right")
        ranks[rows] = (below + up_to) / (2 * max(len(rows), 1))
    return ranks


def chances_by_confidence(replies: Sequence[RecordedReply], confidence: Array) -> Array:
    """Return each reply's chance of being right, from its confidence and its model's record."""
    log_odds = _CONFIDENCE_LOG_ODDS * (confidence - 0.5)
    for rows in _rows_by_model(replies):
        labelled = [row for row in rows if replies[row].is_labelled]
        signs = np.array([-1 if replies[row].is_bad else 1 for row in labelled])

        # The model's skill is the most probable intercept of a logistic regression.
        margins = signs * (_SKILLS[:, None] + log_odds[labelled])
        loss = np.logaddexp(0, -margins).sum(axis=1)
        prior_loss = np.square(_SKILLS / _SKILL_DEVIATION) / 2
        log_odds[rows] += _SKILLS[np.argmin(loss + prior_loss)]
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def answer_probabilities(
    replies: Sequence[RecordedReply], answers: Sequence[str], coverage: Coverage
) -> Array:
    """Return how likely each answer is for each query, going by the labels of its neighbours.

    The shape is [replies, answers + 1]. The last column stands for any other answer.
    """
    referenced = np.flatnonzero([reply.reference is not None for reply in replies])
    is_answer = [[reply.reference == answer for answer in answers] for reply in replies]
    scores = coverage.spread(referenced, np.array(is_answer, np.float32)[referenced])

    # A bad flag rules out one answer, and says nothing of the others.
    unexplained = coverage.after(referenced)
    only_bad = [row for row, reply in enumerate(replies) if reply.is_bad and not reply.reference]
    for column, answer in enumerate(answers):
        refuted = np.array([row for row in only_bad if replies[row].text == answer], int)
        scores[:, column] -= unexplained.spread(refuted, scores[refuted, column])

    scores = np.column_stack([scores, np.zeros(len(replies))])
    odds = np.exp(scores / _TEMPERATURE)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _rows_by_model(replies: Sequence[RecordedReply]) -> list[list[int]]:
    rows = defaultdict[str, list[int]](list)
    for row, reply in enumerate(replies):
        rows[reply.model].append(row)
    return list(rows.values())
