"""Compares the labels that the default queue asks for with random ones.

By default this is a simulation on train.csv, whose figures are proxies: see queue_simulation.py.
With --real it runs the demo for each budget, and gives the trained models' test accuracy.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.options import BANK_TRIAGE
from benchmarks.queue_simulation import Simulation
from benchmarks.servers import product
from learning.rewards.reward_model.embedder import Embedder
from webapp.demo.data import LabelledText, load_data, read_items
from webapp.demo.rounds import Demo

_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


class _Budget(NamedTuple):
    by_queue: bool
    corrections: int
    flags: int


_BUDGETS = {
    "random_364": _Budget(by_queue=False, corrections=64, flags=300),
    "random_182": _Budget(by_queue=False, corrections=32, flags=150),
    "queue_242": _Budget(by_queue=True, corrections=42, flags=200),
    "queue_182": _Budget(by_queue=True, corrections=32, flags=150),
    "queue_121": _Budget(by_queue=True, corrections=21, flags=100),
}
_Measure = Callable[[str, int], dict[str, float]]
"""Gives the metrics of a named budget with a seed. One of them is the accuracy `final`."""


class _RandomLabels(Demo):
    """The demo, with its training labels on random replies of the latest traffic."""

    @cached_property
    def _labelled(self) -> set[str]:
        return set()

    def label_for_training(self, kind: str) -> None:
        splits = self._product.splits(set(self._served))
        # Messages are served in a shuffled order, so the latest are a random sample.
        for item, reply in reversed(self._served.values()):
            if not self.reviewer.has_left(kind):
                return
            if splits[reply.id] != "train" or reply.id in self._labelled:
                continue
            correcting = kind == "corrections" and not item.is_answered_by(reply.text)
            spent = "corrections" if correcting else "flags"
            if self.reviewer.has_left(spent):
                self.reviewer.send(spent, item, reply, correcting=correcting)
                self._labelled.add(reply.id)


@contextmanager
def _simulated(options: argparse.Namespace) -> Iterator[_Measure]:
    items = read_items(options.data / "train.csv")
    if options.field:
        items = [LabelledText(item.text, json.loads(item.label)[options.field]) for item in items]
    embed = Embedder(_EMBEDDER)

    def measure(name: str, seed: int) -> dict[str, float]:
        budget = _BUDGETS[name]
        simulation = Simulation(items, embed, seed=seed, by_queue=budget.by_queue)
        return {"final": simulation.play(budget.corrections, budget.flags)}

    yield measure


@contextmanager
def _real(options: argparse.Namespace) -> Iterator[_Measure]:
    data = load_data(options.data)
    with product() as (url, new_key):

        def measure(name: str, seed: int) -> dict[str, float]:
            budget = _BUDGETS[name]
            project = f"{name}-{seed}".replace("_", "-")
            demo_class = Demo if budget.by_queue else _RandomLabels
            demo = demo_class(
                url, project, new_key(project), data, seed, budget.corrections, budget.flags
            )
            report = demo.play()
            return {
                **report["accuracy"],
                "corrections": demo.reviewer.given["corrections"],
                "flags": demo.reviewer.given["flags"],
                "evaluation_labels": report["evaluation_labels"],
            }

        yield measure


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=BANK_TRIAGE)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--budgets", nargs="+", choices=_BUDGETS, default=list(_BUDGETS))
    parser.add_argument("--field", help="Simulate with this field of JSON labels as the answer.")
    parser.add_argument("--real", action="store_true", help="Run the demo, and train real models.")
    return parser.parse_args()


def main() -> None:
    options = _parse_options()
    runs: list[dict[str, Any]] = []
    with (_real if options.real else _simulated)(options) as measure:
        for seed in options.seeds:
            for name in options.budgets:
                runs.append({"budget": name, "seed": seed, **measure(name, seed)})
                print(runs[-1], file=sys.stderr)

    accuracy = {
        name: fmean(run["final"] for run in runs if run["budget"] == name)
        for name in options.budgets
    }
    measured = "the model in service, on test.csv"
    if not options.real:
        measured = "a proxy: the learned term's best answer, on unseen messages of train.csv"
    print(json.dumps({"measured": measured, "accuracy": accuracy, "runs": runs}))


if __name__ == "__main__":
    main()
