"""Measures the learned term's AUC on tasks that it was not fitted to."""

import argparse
import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from benchmarks.options import BANK_TRIAGE, DATA, read_airline_records
from learning.rewards.calibration import calibrate
from learning.rewards.reward_model.embedder import Embedder
from learning.rewards.reward_model.model import RewardModel
from learning.types import Answer, Prompt, Reference, Reply, Task, digest, text_of
from webapp.demo.data import LabelledText, read_items

_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_FOLDS = 4
_FLAGS = 300
_TRAFFIC = 2000


@dataclass(frozen=True)
class _FlaggedReply:
    """A reply with its verdict. The replies of one group stay in one fold."""

    group: str
    question: str
    reply: str
    is_good: bool

    def task(self, *, labelled: bool = True) -> Task:
        if not labelled:
            reference = Reference()
        elif self.is_good:
            reference = Reference(Reply(self.reply))
        else:
            reference = Reference(bad_replies=(Reply(self.reply),))

        prompt = Prompt.of([{"role": "user", "content": self.question}])
        return Task(digest(self.question), prompt, reference)


@dataclass(frozen=True)
class _Fold:
    """The tasks that the reward model is fitted to, and the replies that it then scores."""

    train: list[Task]
    test: list[_FlaggedReply]


def _bank_triage_fold() -> _Fold:
    """Return a fold in which half of the replies name the right queue, and half a random other."""
    train_items = read_items(BANK_TRIAGE / "train.csv")
    test_items = read_items(BANK_TRIAGE / "test.csv")
    queues = sorted({item.label for item in train_items})
    rng = random.Random(0)

    def reply_to(item: LabelledText, *, is_good: bool) -> _FlaggedReply:
        reply = item.label
        if not is_good:
            reply = rng.choice([queue for queue in queues if queue != item.label])
        return _FlaggedReply(group="", question=item.text, reply=reply, is_good=is_good)

    train = []
    for number, item in enumerate(rng.sample(train_items, _TRAFFIC)):
        flagged = reply_to(item, is_good=number % 2 == 0)
        train.append(flagged.task(labelled=number < _FLAGS))

    test = []
    for item in test_items:
        test.append(reply_to(item, is_good=True))
        test.append(reply_to(item, is_good=False))
    return _Fold(train, test)


def _folds_by_group(replies: list[_FlaggedReply], development: bool) -> Iterator[_Fold]:
    """Yield the folds of a third of the groups for development, or else of the other groups."""
    groups = sorted({reply.group for reply in replies}, key=digest)
    third = len(groups) // 3
    groups = groups[:third] if development else groups[third:]

    for fold in range(_FOLDS):
        test_groups = set(groups[fold::_FOLDS])
        train_groups = set(groups) - test_groups
        yield _Fold(
            train=[reply.task() for reply in replies if reply.group in train_groups],
            test=[reply for reply in replies if reply.group in test_groups],
        )


def _pandalm_replies() -> list[_FlaggedReply]:
    """Return PandaLM's replies. One is good if, over its pairs, it won more votes than it lost."""
    pairs = json.loads((DATA / "pandalm" / "testset-v1.json").read_text())
    net_votes = Counter[tuple[str, str]]()
    for pair in pairs:
        question = f"{pair['instruction']}\n{pair['input']}"
        votes = [pair["annotator1"], pair["annotator2"], pair["annotator3"]]
        lead_of_first = votes.count(1) - votes.count(2)
        net_votes[question, str(pair["response1"])] += lead_of_first
        net_votes[question, str(pair["response2"])] -= lead_of_first

    return [
        _FlaggedReply(group=question, question=question, reply=reply, is_good=lead > 0)
        for (question, reply), lead in net_votes.items()
        if lead != 0
    ]


def _airline_replies() -> list[_FlaggedReply]:
    """Return all of an agent's turns as one reply, since a verdict is on a whole conversation."""
    replies = []
    for record in read_airline_records():
        messages = record["traj"]
        first_question = next(message for message in messages if message["role"] == "user")
        turns = [message for message in messages if message["role"] == "assistant"]
        lines = [text_of(turn) or turn["tool_calls"][0]["function"]["name"] for turn in turns]
        reply = _FlaggedReply(
            group=str(record["task_id"]),
            question=text_of(first_question),
            reply="\n".join(lines),
            is_good=record["reward"] == 1,
        )
        replies.append(reply)
    return replies


def _measure(folds: Iterable[_Fold], embedder: Embedder) -> dict[str, Any]:
    """Fit a reward model to each fold, and return the AUC of all their scores together."""
    verdicts: list[bool] = []
    scores: list[float | None] = []
    for fold in folds:
        model = RewardModel(embedder, fold.train)
        answers = [
            Answer(flagged.task(labelled=False), Reply(flagged.reply)) for flagged in fold.test
        ]
        scores += model(answers)
        verdicts += [flagged.is_good for flagged in fold.test]

    calibration = calibrate(verdicts, scores)
    return {
        "auc": round(calibration.auc or 0, 3),
        "interval": calibration.auc_interval,
        "replies": len(verdicts),
        "good": round(fmean(verdicts), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true")
    development = parser.parse_args().development

    embedder = Embedder(_EMBEDDER)
    results = {
        "pandalm": _measure(_folds_by_group(_pandalm_replies(), development), embedder),
        "tau-airline": _measure(_folds_by_group(_airline_replies(), development), embedder),
    }
    if not development:
        results["bank-triage"] = _measure([_bank_triage_fold()], embedder)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
