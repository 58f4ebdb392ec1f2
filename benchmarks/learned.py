"""The learned term's AUC on tasks that it was not fitted to."""

import argparse
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from benchmarks.options import BANK_TRIAGE
from learning.rewards.calibration import calibrate
from learning.rewards.reward_model.embedder import Embedder
from learning.rewards.reward_model.model import RewardModel
from learning.types import Answer, Prompt, Reference, Reply, Task, digest, text_of
from webapp.demo.data import read_items

_FOLDS = 4
_FLAGS = 300
_TRAFFIC = 2000


@dataclass(frozen=True)
class _Flag:
    group: str
    question: str
    reply: str
    good: bool

    def task(self, labelled: bool = True) -> Task:
        prompt = Prompt.of([{"role": "user", "content": self.question}])
        reply = Reply(self.reply)
        reference = Reference(reply) if self.good else Reference(bad_replies=(reply,))
        return Task(digest(self.question), prompt, reference if labelled else Reference())


_Rounds = Iterator[tuple[list[Task], list[_Flag]]]


def _bank_triage(_: bool) -> _Rounds:
    """Half of the flagged replies name the right queue, and half another at random."""
    train, test = (read_items(BANK_TRIAGE / f"{name}.csv") for name in ("train", "test"))
    queues = sorted({item.label for item in train})
    rng = random.Random(0)

    def flag(text: str, label: str, good: bool) -> _Flag:
        return _Flag(
            "", text, label if good else rng.choice([q for q in queues if q != label]), good
        )

    flags = [
        flag(it.text, it.label, n % 2 == 0) for n, it in enumerate(rng.sample(train, _TRAFFIC))
    ]
    tasks = [flag.task(labelled=n < _FLAGS) for n, flag in enumerate(flags)]
    yield tasks, [flag(it.text, it.label, good) for it in test for good in (True, False)]


def _by_group(flags: list[_Flag], development: bool) -> _Rounds:
    """A third of the groups choose the design, and the others are reported."""
    groups = sorted({flag.group for flag in flags}, key=digest)
    third = len(groups) // 3
    groups = groups[:third] if development else groups[third:]
    for fold in range(_FOLDS):
        out = set(groups[fold::_FOLDS])
        fitted = set(groups) - out
        yield (
            [flag.task() for flag in flags if flag.group in fitted],
            [flag for flag in flags if flag.group in out],
        )


def _pandalm(development: bool) -> _Rounds:
    """A reply is good if most of its annotators' votes across its pairs were for it."""
    leads: dict[tuple[str, str], int] = {}
    for pair in json.loads((BANK_TRIAGE.with_name("pandalm") / "testset-v1.json").read_text()):
        votes = [pair[f"annotator{n}"] for n in (1, 2, 3)]
        for side in (1, 2):
            key = (f"{pair['instruction']}\n{pair['input']}", str(pair[f"response{side}"]))
            leads[key] = leads.get(key, 0) + votes.count(side) - votes.count(3 - side)
    flags = [_Flag(asked, asked, reply, lead > 0) for (asked, reply), lead in leads.items() if lead]
    return _by_group(flags, development)


def _tau_airline(development: bool) -> _Rounds:
    """Its verdicts are on whole conversations, so all that the agent said and did is one reply."""
    flags = []
    for run in json.loads(
        (BANK_TRIAGE.with_name("tau-airline") / "gpt-4o-airline.json").read_text()
    ):
        asked = next(text_of(it) for it in run["traj"] if it["role"] == "user")
        turns = [it for it in run["traj"] if it["role"] == "assistant"]
        said = [text_of(turn) or turn["tool_calls"][0]["function"]["name"] for turn in turns]
        flags.append(_Flag(str(run["task_id"]), asked, "\n".join(said), run["reward"] == 1))
    return _by_group(flags, development)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true")
    development = parser.parse_args().development
    sets: dict[str, Callable[[bool], _Rounds]] = {"pandalm": _pandalm, "tau-airline": _tau_airline}
    sets |= {} if development else {"bank-triage": _bank_triage}
    embed = Embedder("sentence-transformers/all-MiniLM-L6-v2")
    figures = {}
    for name, rounds in sets.items():
        good = list[bool]()
        scores = list[float | None]()
        for tasks, flags in rounds(development):
            model = RewardModel(embed, tasks)
            scores += model(
                [Answer(flag.task(labelled=False), Reply(flag.reply)) for flag in flags]
            )
            good += [flag.good for flag in flags]
        found = calibrate(good, scores)
        figures[name] = {
            "auc": round(found.auc or 0, 3),
            "interval": found.auc_interval,
            "replies": len(good),
            "good": round(fmean(good), 2),
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
