"""The demo's two rounds. Nothing here knows the task."""

from typing import Any

from webapp.demo.traffic import SimulatedApp

RUBRIC = {
    "terms": [
        {"kind": "reference", "name": "Same as the reference", "match": "exact"},
        {"kind": "learned", "name": "Like the replies flagged good"},
        {"kind": "check", "name": "No repetition", "role": "penalty", "check": "no_repetition"},
    ]
}
_MOST_TRAFFIC = 2000


class Demo(SimulatedApp):
    def play(self) -> dict[str, Any]:
        first, first_release = self.round_one()
        self.flag_traffic()
        second = self.train()
        releases = [first_release, self.release(second)]

        stages = {
            "base": first["parent"],
            "round_one": first["candidate"],
            "warm_start": second["warm_start"] or second["parent"],
            "grpo": second["candidate"],
        }
        return self.report(stages, second, releases)

    def round_one(self) -> tuple[dict[str, Any], dict[str, Any]]:
        self.begin(RUBRIC)
        self._say("Round one: the base model answers, and the reviewer corrects it")
        self.correct_traffic()
        run = self.train(steps=0)
        return run, self.release(run)

    def flag_traffic(self, most: int = _MOST_TRAFFIC) -> None:
        count = max(0, min(len(self._unsent) - self._kept_for_live, most))
        self._say(f"Round two: the champion answers {count} messages, and some are flagged")
        for item, reply in self._serve_for_review(count):
            self.reviewer.flag(item, reply)
