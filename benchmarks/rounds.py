"""Measures what five scheduled rounds of training learn and forget.

The first round has all but four of the queues, and each later round adds one.
"""

import json
import random
from typing import Any

from benchmarks import servers
from benchmarks.options import parse_options
from benchmarks.support_desk import finished_run
from webapp.demo.data import LabelledText, load_data
from webapp.demo.rounds import RUBRIC
from webapp.demo.traffic import SimulatedApp

_LATER_ROUNDS = 4
_LABELS = 160
_CONFIG = {
    "steps": 10,
    "tasks_per_step": 24,
    "warm_start_epochs": 2,
    "warm_start_batch": 16,
    "validation_tasks": 64,
}


class _Rounds(SimulatedApp):
    """An app whose traffic gains a queue in each round."""

    def run(self) -> dict[str, Any]:
        """Return the champion's accuracy on the early and the new queues, as the rounds go by."""
        queues = sorted({item.label for item in self._data.train})
        early_queues = queues[:-_LATER_ROUNDS]
        later_queues = queues[-_LATER_ROUNDS:]
        self._set_up()

        statuses = [self._run_round(1, known_queues=early_queues, new_queues=early_queues)]
        early_accuracy = {"first": self._champion_accuracy(early_queues)}

        known_queues = list(early_queues)
        new_accuracy = {}
        for number, queue in enumerate(later_queues, start=2):
            before = self._champion_accuracy([queue])
            statuses.append(self._run_round(number, known_queues=known_queues, new_queues=[queue]))
            after = self._champion_accuracy([queue])
            new_accuracy[queue] = {"before": before, "after": after}
            known_queues.append(queue)

        for queue in later_queues:
            new_accuracy[queue]["last"] = self._champion_accuracy([queue])
        early_accuracy["last"] = self._champion_accuracy(early_queues)
        return {"early": early_accuracy, "new": new_accuracy, "releases": statuses}

    def _set_up(self) -> None:
        self.begin(RUBRIC)

        # As in a new project, no offline gain is required. One new queue has too few of the
        # held-out tasks to show one.
        preferences = self._product.api("GET", "/preferences")
        preferences["release_rule"]["offline_gain"] = False
        self._product.api("PUT", "/preferences", preferences)

        timetable = {
            "every_minutes": 1,
            "min_new_labels": _LABELS,
            "config": _CONFIG | {"seed": self._seed},
        }
        self._product.api("PUT", "/schedule", timetable)

    def _run_round(self, number: int, *, known_queues: list[str], new_queues: list[str]) -> str:
        """Serve and label traffic, half of it of the new queues. Return the release's status."""
        all_unsent = self._unsent
        new_items = [item for item in all_unsent if item.label in new_queues]
        known_items = [item for item in all_unsent if item.label in known_queues]
        alternating: list[LabelledText] = []
        for pair in zip(new_items, known_items, strict=False):
            alternating.extend(pair)
        # In the first round the two lists are the same, so each item is there twice.
        self._unsent = list(dict.fromkeys(alternating))

        served = self._serve(_LABELS)
        for item, reply in random.Random(number).sample(served, len(served)):
            self.reviewer.send("rounds", item, reply, correcting=True)
        release = self.release(finished_run(self._product, number))

        sent = set(alternating) - set(self._unsent)
        self._unsent = [item for item in all_unsent if item not in sent]
        return str(release["status"])

    def _champion_accuracy(self, queues: list[str]) -> float:
        champion = self.champion()
        items = [item for item in self._data.test if item.label in queues]
        accuracy = self.accuracy(champion, items)
        self._say(f"{champion} on {', '.join(queues)}: {accuracy:.1%}")
        return accuracy


def main() -> None:
    options = parse_options(__doc__, seeds=[0])
    [seed] = options.seeds
    with servers.product() as (url, new_key):
        rounds = _Rounds(
            url=url,
            project="bank",
            api_key=new_key("bank"),
            data=load_data(options.data),
            seed=seed,
            corrections=0,
            flags=0,
        )
        results = rounds.run()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
