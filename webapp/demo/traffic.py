"""Plays an app and a reviewer on a routing task."""

import random
from collections.abc import Sequence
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
_FIRST_HELD_OUT = 30
_LIVE_SHARE = 0.4
_MOST_LIVE = 1100
_BATCH = 48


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
        self.reviewer = SimulatedReviewer(self._product, corrections, flags)
        # Each message is sent once, so none counts twice in an experiment.
        distinct = {
            Conversation([{"role": "user", "content": item.text}]).opening or item.text: item
            for item in data.train
        }
        self._unsent = random.Random(seed).sample(list(distinct.values()), len(distinct))
        self._kept_for_live = min(int(_LIVE_SHARE * len(distinct)), _MOST_LIVE)
        self._max_tokens = 4 + max(len(item.label.encode()) for item in data.train) // 2

    def begin(self, rubric: dict[str, Any]) -> None:
        self._say(f"Data: {self._data.description}. The reviewer is simulated from its labels")
        if len(self._unsent) < _ENOUGH_MESSAGES:
            self._say(
                f"With only {len(self._unsent)} messages, the gate may find too little evidence"
            )
        self._product.api("PUT", "/preferences", _PREFERENCES)
        self._product.api("POST", "/rubrics", rubric)

    def correct_traffic(self) -> None:
        reviewer = self.reviewer
        while len(self._unsent) > self._kept_for_live and (
            reviewer.has_left("corrections") or reviewer.given["held-out"] < _FIRST_HELD_OUT
        ):
            for item, reply in self._serve_for_review(_BATCH):
                reviewer.correct(item, reply)

    def report(
        self, stages: dict[str, str], run: dict[str, Any], releases: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """Measure the candidates that `stages` names, and return the report. `run` is the last."""
        self._say(f"Measuring each stage on the {len(self._data.test)} test messages")
        stages = stages | {"final": self.champion()}
        scores = {name: self.accuracy(name) for name in dict.fromkeys(stages.values())}
        given = self.reviewer.given
        return self._identity | {
            "data": self._data.description,
            "accuracy": {stage: scores[name] for stage, name in stages.items()},
            "candidates": stages,
            "test_messages": len(self._data.test),
            "label_source": "simulated",
            "corrections": run["summary"]["corrections"],
            "flags": run["summary"]["flags"],
            "evaluation_labels": given["held-out"] + given["validation"],
            "live_feedback": given["live"],
            "promoted": releases[-1]["status"] == "promoted",
            "releases": releases,
        }

    def accuracy(self, candidate: str, items: Sequence[LabelledText] = ()) -> float:
        test = items or self._data.test
        texts = [item.text for item in test]
        replies = self._product.ask(self._data.prompt, texts, self._max_tokens, candidate)
        return fmean(reply.text == item.label for item, reply in zip(test, replies, strict=True))

    def _serve(self, count: int) -> list[tuple[LabelledText, GatewayReply]]:
        items = self._unsent[:count]
        self._unsent = self._unsent[count:]
        texts = [item.text for item in items]
        replies = self._product.ask(self._data.prompt, texts, self._max_tokens)
        return list(zip(items, replies, strict=True))

    def _serve_for_review(self, count: int) -> list[tuple[LabelledText, GatewayReply]]:
        """Send messages, label those kept for evaluation, and return those that may train."""
        served = self._serve(count)
        splits = self._product.splits({reply.id for _, reply in served})
        for item, reply in served:
            if splits[reply.id] != "train":
                self.reviewer.label_for_evaluation(splits[reply.id], item, reply)
        return [(item, reply) for item, reply in served if splits[reply.id] == "train"]

    def _serve_live_users(self) -> bool:
        if not self._unsent:
            return False
        for item, reply in self._serve(_BATCH):
            self.reviewer.rate_live(item, reply)
        return True
