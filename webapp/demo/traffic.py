"""Plays an app and a reviewer on a task in which each message has one right answer."""

import random
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

from learning.types import Conversation
from webapp.demo.admin import Admin
from webapp.demo.client import GatewayReply
from webapp.demo.data import DemoData, LabelledText
from webapp.demo.reviewer import SimulatedReviewer

_PREFERENCES = {
    "training_sources": ["simulated"],
    "release_rule": {"live_source": "simulated", "live_margin": 0.03, "auto_promote": True},
}
_ENOUGH_MESSAGES = 800
_LIVE_SHARE = 0.4
_MOST_LIVE = 1100
_BATCH = 48
_LABELS_BETWEEN_RANKINGS = 16
_MESSAGES_PER_HELD_OUT = 7

# Serving takes most of the time that training leaves, so each use of it has a budget of tokens.
_BYTES_PER_TOKEN = 2.2
_FIRST_TRAFFIC_TOKENS = 45_000
_TOP_UP_TOKENS = 30_000
_FULL_TEST_TOKENS = 50_000
_MOST_FIRST_TRAFFIC = 600
_FIRST_TRAFFIC_SHARE = 0.3
_TEST_SAMPLE = 150


def _mean_tokens(texts: Sequence[str]) -> float:
    return fmean(len(text.encode()) for text in texts) / _BYTES_PER_TOKEN


class SimulatedApp(Admin):
    def __init__(
        self,
        url: str,
        project: str,
        api_key: str,
        data: DemoData,
        seed: int,
        corrections: int,
        flags: int,
    ) -> None:
        super().__init__(url, project, api_key, seed)
        self._data = data
        answers = [item.label for item in data.train]
        self.reviewer = SimulatedReviewer(self._product, answers, corrections, flags)
        # Each message is sent once, so none counts twice in an experiment.
        distinct = {
            Conversation([{"role": "user", "content": item.text}]).opening or item.text: item
            for item in data.train
        }
        self._unsent = random.Random(seed).sample(list(distinct.values()), len(distinct))
        self._kept_for_live = min(int(_LIVE_SHARE * len(distinct)), _MOST_LIVE)
        self._max_tokens = 4 + max(len(item.label.encode()) for item in data.train) // 2
        self._query_tokens = _mean_tokens([item.text for item in data.train])
        self._usual_reply_tokens = _mean_tokens([item.label for item in data.train])
        self._served: dict[str, tuple[LabelledText, GatewayReply]] = {}
        """What has been sent for review, by its trace's id."""
        self._live_left = _MOST_LIVE
        self._repeated_comparisons = 0

    def begin(self, rubric: dict[str, Any]) -> None:
        self._say(f"Data: {self._data.description}. The reviewer is simulated from its labels")
        if len(self._unsent) < _ENOUGH_MESSAGES:
            self._say(
                f"With only {len(self._unsent)} messages, the gate may find too little evidence"
            )
        self._product.api("PUT", "/preferences", _PREFERENCES)
        self._product.api("POST", "/rubrics", rubric)

    def correct_traffic(self) -> None:
        """Serve the first traffic, and correct the replies that the queue picks."""
        # A model that has not been trained tends to run on until it is cut off.
        affordable = self._affordable(_FIRST_TRAFFIC_TOKENS, self._max_tokens)
        share = int(_FIRST_TRAFFIC_SHARE * len(self._unsent))
        self._serve_for_review(min(affordable, share, _MOST_FIRST_TRAFFIC))
        self.label_for_training("corrections")
        while self.reviewer.has_left("corrections") and self._serve_for_review(_BATCH):
            self.label_for_training("corrections")
        self.label_for_evaluation()

    def label_for_training(self, kind: str) -> None:
        """Answer the queue's items until the "corrections" or the "flags" are spent."""
        reviewer = self.reviewer
        while reviewer.has_left(kind):
            if error := reviewer.queue.wait_for_ranking():
                self._say(f"The queue goes on without a new ranking. {error}")
            count = min(reviewer.left(kind), _LABELS_BETWEEN_RANKINGS)
            if not self._answer_items(count, "train", corrections=kind == "corrections"):
                return

    def label_for_evaluation(self) -> None:
        """Give the held-out and validation labels that the queue wants, within their budgets."""
        for split in ("held-out", "validation"):
            while count := min(self._labels_due(split), _BATCH):
                if not self._answer_items(count, split):
                    break

    def report(
        self,
        stages: dict[str, str],
        run: dict[str, Any],
        releases: list[dict[str, Any]],
        sampled: Collection[str] = (),
    ) -> dict[str, Any]:
        """Measure the candidates that `stages` names, and return the report. `run` is the last.

        Where the test is costly, the stages in `sampled` are measured on a part of it.
        """
        self._say(f"Measuring each stage on the {len(self._data.test)} test messages")
        stages = stages | {"final": self.champion()}
        tests = dict.fromkeys(stages.values(), self._test_sample())
        for stage, name in stages.items():
            if stage not in sampled:
                tests[name] = self._data.test
        scores = {name: self.accuracy(name, items) for name, items in tests.items()}
        given = self.reviewer.given
        return self._identity | {
            "data": self._data.description,
            "accuracy": {stage: scores[name] for stage, name in stages.items()},
            "candidates": stages,
            "test_messages": len(self._data.test),
            "measured_on": {name: len(items) for name, items in tests.items()},
            "label_source": "simulated",
            "corrections": run["summary"]["corrections"],
            "flags": run["summary"]["flags"],
            "evaluation_labels": given["held-out"] + given["validation"],
            "held_out_labels": given["held-out"],
            "validation_labels": given["validation"],
            "repeated_comparisons": self._repeated_comparisons,
            "live_feedback": given["live"],
            "promoted": releases[-1]["status"] == "promoted",
            "releases": releases,
        }

    def accuracy(self, candidate: str, items: Sequence[LabelledText] = ()) -> float:
        test = items or self._data.test
        texts = [item.text for item in test]
        replies = self._product.ask(self._data.prompt, texts, self._max_tokens, candidate)
        return fmean(
            item.is_answered_by(reply.text) for item, reply in zip(test, replies, strict=True)
        )

    def _serve(self, count: int) -> list[tuple[LabelledText, GatewayReply]]:
        items = self._unsent[:count]
        self._unsent = self._unsent[count:]
        texts = [item.text for item in items]
        replies = self._product.ask(self._data.prompt, texts, self._max_tokens)
        return list(zip(items, replies, strict=True))

    def _serve_for_review(self, count: int) -> int:
        """Send up to `count` messages that the live tests can spare, and return how many."""
        served = self._serve(min(count, self._spare_messages()))
        self._served |= {reply.id: (item, reply) for item, reply in served}
        return len(served)

    def _spare_messages(self) -> int:
        return max(len(self._unsent) - self._kept_for_live, 0)

    def _affordable(self, tokens: int, reply_tokens: float) -> int:
        """Return how many spare messages can be answered within this many tokens."""
        return min(int(tokens / (self._query_tokens + reply_tokens)), self._spare_messages())

    def _test_sample(self) -> list[LabelledText]:
        test = self._data.test
        if len(test) * (self._query_tokens + self._max_tokens) <= _FULL_TEST_TOKENS:
            return test
        return random.Random(self._seed).sample(test, min(_TEST_SAMPLE, len(test)))

    def _labels_due(self, split: str) -> int:
        return min(self.reviewer.queue.labels_wanted(split), self.reviewer.left(split))

    def _answer_items(self, count: int, split: str, *, corrections: bool = True) -> bool:
        """Answer the queue's next items, and say whether there were any."""
        queue = self.reviewer.queue
        items = queue.take(count, split, corrections=corrections)
        for queue_item in items:
            if queue_item.trace_id in self._served:
                self.reviewer.answer(queue_item, *self._served[queue_item.trace_id])
            else:
                queue.skip(queue_item)
        return bool(items)

    def _compare_offline(self, candidate: str) -> dict[str, Any]:
        """Ask the gate once more, if it is undecided and wants more held-out labels.

        Each comparison is another chance of a lucky win, so the one repeat gets all the labels.
        """
        self._live_left = _MOST_LIVE
        release = super()._compare_offline(candidate)
        wants_labels = release["status"] == "inconclusive" and self._labels_due("held-out") > 0
        if wants_labels and self._add_held_out_labels():
            self._repeated_comparisons += 1
            self._product.api("POST", "/releases", {"challenger": candidate})
            release = super()._compare_offline(candidate)
        return release

    def _add_held_out_labels(self) -> bool:
        """Give as many held-out labels as the budgets allow, and say whether there were any."""
        before = self.reviewer.given["held-out"]
        self._label_all_held_out()
        if left := self.reviewer.left("held-out"):
            affordable = self._affordable(_TOP_UP_TOKENS, self._usual_reply_tokens)
            self._serve_for_review(min(_MESSAGES_PER_HELD_OUT * left, affordable))
            self._label_all_held_out()

        added = self.reviewer.given["held-out"] - before
        if added:
            self._say(f"The reviewer has labelled {added} more held-out replies for the gate")
        return added > 0

    def _label_all_held_out(self) -> None:
        while count := min(self.reviewer.left("held-out"), _BATCH):
            if not self._answer_items(count, "held-out"):
                return

    def _serve_live_users(self) -> bool:
        if not self._unsent or self._live_left <= 0:
            return False
        self._live_left -= _BATCH
        for item, reply in self._serve(_BATCH):
            self.reviewer.rate_live(item, reply)
        return True
