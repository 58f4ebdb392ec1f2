"""Measures how often the default reward puts a corrected summary above the faulty one.

The summaries and their corrections are DeFacto's. The project has no label, so the reward never
sees a correction. The faulty summary is what production answered.
"""

import argparse
import json
import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.options import DATA, read_json_lines
from learning.rewards.entailment import EntailmentModel
from learning.rewards.grader import Grader
from learning.rewards.terms import default_rubric
from learning.stats.intervals import wilson_interval
from learning.types import Answer, Conversation, Message, Prompt, Reply, Task

_DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_INSTRUCTION = "Summarise the article in one sentence."
_DEVELOPMENT_PAIRS = 130


@dataclass(frozen=True)
class Pair:
    """An article, with a faulty summary and a person's correction of it."""

    article: str
    faulty: str
    corrected: str

    @property
    def correction_is_shorter(self) -> bool:
        return len(self.corrected.split()) < len(self.faulty.split())

    def answers(self, task_id: str) -> list[Answer]:
        """Return the corrected and then the faulty summary, as answers to a task with no label."""
        messages: list[Message] = [
            {"role": "system", "content": _INSTRUCTION},
            {"role": "user", "content": self.article},
            {"role": "assistant", "content": self.faulty},
        ]
        task = Task(task_id, Prompt(Conversation(messages), turn=2))
        return [Answer(task, Reply(self.corrected)), Answer(task, Reply(self.faulty))]


@dataclass(frozen=True)
class Outcome:
    """The rewards of a pair's summaries. Each is None where no reward term applies."""

    pair: Pair
    corrected: float | None
    faulty: float | None

    @property
    def lead(self) -> float:
        """Return how far the corrected summary is ahead. A pair with no reward is a tie."""
        if self.corrected is None or self.faulty is None:
            return 0.0
        return self.corrected - self.faulty


def read_pairs(file: Path) -> list[Pair]:
    """Return a pair for each summary that has an error."""
    return [
        Pair(record["article"], record["candidate"], record["feedback"]["summary"])
        for record in read_json_lines(file)
        if record["has_error"]
    ]


def grade_pairs(grader: Grader, pairs: list[Pair]) -> list[Outcome]:
    """Return each pair's rewards."""
    answers = []
    for number, pair in enumerate(pairs):
        answers += pair.answers(task_id=str(number))

    grades = iter(grader.grade(answers))
    return [Outcome(pair, next(grades).reward, next(grades).reward) for pair in pairs]


def summarise(outcomes: list[Outcome]) -> dict[str, Any]:
    """Return the share of the pairs that the correction wins. A tie counts as half."""
    wins = sum(outcome.lead > 0 for outcome in outcomes)
    ties = sum(outcome.lead == 0 for outcome in outcomes)
    accuracy = (wins + ties / 2) / len(outcomes)
    low, high = wilson_interval(accuracy, len(outcomes))
    return {
        "pairs": len(outcomes),
        "accuracy": round(accuracy, 3),
        "interval": [round(low, 3), round(high, 3)],
        "ties": ties,
        "ties_without_reward": sum(
            None in (outcome.corrected, outcome.faulty) for outcome in outcomes
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "defacto")
    parser.add_argument("--model", default=_DEFAULT_MODEL)
    parser.add_argument("--development", action="store_true", help="use some training pairs")
    options = parser.parse_args()

    if options.development:
        pairs = read_pairs(options.data / "train.jsonl")
        random.Random(0).shuffle(pairs)
        pairs = pairs[:_DEVELOPMENT_PAIRS]
    else:
        pairs = read_pairs(options.data / "val.jsonl")

    grader = Grader(default_rubric(), entailment=EntailmentModel(options.model))
    started = time.process_time()
    outcomes = grade_pairs(grader, pairs)
    seconds = time.process_time() - started

    shorter = [outcome for outcome in outcomes if outcome.pair.correction_is_shorter]
    not_shorter = [outcome for outcome in outcomes if not outcome.pair.correction_is_shorter]
    metrics = {
        "all": summarise(outcomes),
        "shorter": summarise(shorter),
        "not_shorter": summarise(not_shorter),
        "cpu_seconds_per_reply": round(seconds / (2 * len(pairs)), 2),
    }
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()
