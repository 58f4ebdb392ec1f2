"""Plays the demo's two rounds of labelling with no language model, in seconds.

Two things are proxies. A linear classifier on character n-grams stands for the first adapter. The
learned term's best-scored answer stands for the final policy, which GRPO draws towards it. So the
figures compare ways of choosing labels, and lie above what a trained model reaches.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from learning.rewards.reward_model.model import RewardModel
from learning.rewards.reward_model.types import Embed
from learning.selection.ranking import rank_replies
from learning.selection.types import RecordedReply
from learning.types import Answer, Prompt, Reference, Reply, Task, digest
from webapp.demo.data import LabelledText

_TRAFFIC_SHARE = 0.6
_MOST_TRAFFIC = 1800
_MOST_SCORED = 1000
_FIRST_ROUND_SHARE = 0.25
_RANDOM_SHARE = 0.2
_LABELS_BETWEEN_RANKINGS = 16


class Simulation:
    """One project's traffic and labels. It is scored on messages outside that traffic."""

    def __init__(
        self, items: Sequence[LabelledText], embed: Embed, *, seed: int, by_queue: bool
    ) -> None:
        self._rng = random.Random(seed)
        self._embed = embed
        self._by_queue = by_queue

        shuffled = self._rng.sample(items, len(items))
        traffic_size = min(int(_TRAFFIC_SHARE * len(items)), _MOST_TRAFFIC)
        self._traffic = shuffled[:traffic_size]
        self._scored = shuffled[traffic_size:][:_MOST_SCORED]
        self._replies: list[RecordedReply] = []

    def play(self, corrections: int, flags: int) -> float:
        """Spend the labels, and return the share of messages that the learned term gets right."""
        first_count = int(_FIRST_ROUND_SHARE * len(self._traffic))
        for item in self._traffic[:first_count]:
            # A small base model's replies are all wrong.
            self._replies.append(RecordedReply(item.text, "", model="base"))
        self._label(corrections, first_row=0, correcting=True)

        self._replies += self._first_adapters_replies(self._traffic[first_count:])
        self._label(flags, first_row=first_count, correcting=False)
        return self._learned_terms_accuracy()

    def _label(self, count: int, *, first_row: int, correcting: bool) -> None:
        order: list[int] = []
        for number in range(count):
            if self._by_queue and number % _LABELS_BETWEEN_RANKINGS == 0:
                ranking = rank_replies(self._replies, self._embed, 2 * _LABELS_BETWEEN_RANKINGS)
                order = ranking.with_corrections if correcting else ranking.flags_only

            # Random labels go to the round's own replies. The queue's random share takes any.
            rows: Sequence[int] = range(0 if self._by_queue else first_row, len(self._replies))
            is_picked = self._by_queue and self._rng.random() >= _RANDOM_SHARE
            if is_picked:
                rows = order
            unlabelled = [row for row in rows if not self._replies[row].is_labelled]
            if not unlabelled:
                return
            row = unlabelled[0] if is_picked else self._rng.choice(unlabelled)

            reply = self._replies[row]
            label = self._traffic[row].label
            is_bad = reply.text != label
            reference = label if correcting or not is_bad else None
            self._replies[row] = replace(reply, reference=reference, is_bad=is_bad)

    def _first_adapters_replies(self, items: Sequence[LabelledText]) -> list[RecordedReply]:
        corrected = [reply for reply in self._replies if reply.reference]
        classifier = make_pipeline(
            TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True),
            LogisticRegression(C=100),
        )
        classifier.fit(
            [reply.query for reply in corrected], [reply.reference for reply in corrected]
        )
        probabilities = classifier.predict_proba([item.text for item in items])
        return [
            RecordedReply(
                query=item.text,
                text=str(classifier.classes_[row.argmax()]),
                model="adapter",
                logprob=math.log(row.max()),
            )
            for item, row in zip(items, probabilities, strict=True)
        ]

    def _learned_terms_accuracy(self) -> float:
        tasks = [_task(reply.query, _reference_of(reply)) for reply in self._replies]
        reward_model = RewardModel.fit(self._embed, tasks)
        if reward_model is None:
            return 0.0

        options = sorted({reply.reference for reply in self._replies if reply.reference})
        scored_tasks = [_task(item.text, Reference()) for item in self._scored]
        scores = [
            reward_model([Answer(task, Reply(option)) for task in scored_tasks])
            for option in options
        ]
        best = np.array(scores, float).argmax(axis=0)
        return fmean(
            options[column] == item.label for column, item in zip(best, self._scored, strict=True)
        )


def _reference_of(reply: RecordedReply) -> Reference:
    right = Reply(reply.reference) if reply.reference else None
    return Reference(reply=right, bad_replies=(Reply(reply.text),) if reply.is_bad else ())


def _task(query: str, reference: Reference) -> Task:
    return Task(digest(query), Prompt.of([{"role": "user", "content": query}]), reference)
