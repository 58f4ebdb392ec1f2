"""Five scheduled rounds. The first has all but four queues, and each later one adds one."""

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
_CONFIG = {"steps": 10, "tasks_per_step": 24, "warm_start_epochs": 2, "warm_start_batch": 16}


class _Rounds(SimulatedApp):
    def play(self) -> dict[str, Any]:
        queues = sorted({item.label for item in self._data.train})
        early = queues[:-_LATER_ROUNDS]
        later = queues[-_LATER_ROUNDS:]
        self.begin(RUBRIC)
        # As in a new project. One new queue is too few of the held-out tasks to show a gain.
        preferences = self._product.api("GET", "/preferences")
        preferences["release_rule"]["offline_gain"] = False
        self._product.api("PUT", "/preferences", preferences)
        config = _CONFIG | {"seed": self._seed, "validation_tasks": 64}
        timetable = {"every_minutes": 1, "min_new_labels": _LABELS, "config": config}
        self._product.api("PUT", "/schedule", timetable)
        statuses = [self._round(1, early, early)]
        first = self._champion_on(early)
        new = {}
        for position, queue in enumerate(later):
            before = self._champion_on([queue])
            statuses.append(self._round(position + 2, early + later[:position], [queue]))
            new[queue] = {"before": before, "after": self._champion_on([queue])}
        for queue in later:
            new[queue]["last"] = self._champion_on([queue])
        last = self._champion_on(early)
        return {"early": {"first": first, "last": last}, "new": new, "releases": statuses}

    def _round(self, number: int, known: list[str], new: list[str]) -> str:
        """Half of its traffic is of the new queues."""
        waiting = self._unsent
        sides = [[it for it in waiting if it.label in names] for names in (new, known)]
        mixed = dict.fromkeys(it for pair in zip(*sides, strict=False) for it in pair)
        self._unsent = list(mixed)
        served = self._serve(_LABELS)
        for item, reply in random.Random(number).sample(served, len(served)):
            self.reviewer.send("rounds", item, reply, correcting=True)
        release = self.release(finished_run(self._product, number))
        sent: set[LabelledText] = mixed.keys() - set(self._unsent)
        self._unsent = [item for item in waiting if item not in sent]
        return str(release["status"])

    def _champion_on(self, queues: list[str]) -> float:
        candidates = self._product.api("GET", "/candidates")["items"]
        champion = next(candidate["name"] for candidate in candidates if candidate["champion"])
        score = self.accuracy(champion, [it for it in self._data.test if it.label in queues])
        self._say(f"{champion} on {', '.join(queues)}: {score:.1%}")
        return score


def main() -> None:
    options = parse_options(__doc__, seeds=[0])
    [seed] = options.seeds
    with servers.product() as (url, new_key):
        figures = _Rounds(url, "bank", new_key("bank"), load_data(options.data), seed, 0, 0).play()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
