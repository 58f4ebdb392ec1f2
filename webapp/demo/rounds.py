"""The demo's two rounds. Nothing here knows the task."""

from collections.abc import Callable
from typing import Any

from learning.rewards.terms import default_rubric
from webapp.demo.problems import ProblemClient
from webapp.demo.traffic import SimulatedApp

RUBRIC = default_rubric().model_dump(mode="json")
_MOST_TRAFFIC = 2000
_ROUND_TWO_TOKENS = 80_000
_SHORT_REPLY_TOKENS = 16
# On a CPU, the default number of groups would take an hour by itself.
_GRPO_ON_LONG_REPLIES: dict[str, Any] = {"steps": 40, "tasks_per_step": 16, "validate_every": 20}


class Demo(SimulatedApp):
    def play(self) -> dict[str, Any]:
        problems = ProblemClient(self._product, self._say)
        first, first_release = self.round_one(before_run=problems.fix_largest)
        problems.follow_up()
        self.flag_traffic()
        problems.fix_largest()
        has_long_replies = self._usual_reply_tokens > _SHORT_REPLY_TOKENS
        second = self.train(**(_GRPO_ON_LONG_REPLIES if has_long_replies else {}))
        releases = [first_release, self.release(second)]

        stages = {
            "base": first["parent"],
            "round_one": first["candidate"],
            "warm_start": second["warm_start"] or second["parent"],
            "grpo": second["candidate"],
        }
        outcome = {"problems": problems.follow_up()}
        return self.report(stages, second, releases, sampled=("base", "round_one")) | outcome

    def round_one(
        self, before_run: Callable[[], None] = lambda: None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        self.begin(RUBRIC)
        self._say("Round one: the base model answers, and the reviewer corrects it")
        self.correct_traffic()
        before_run()
        run = self.train(steps=0)
        return run, self.release(run)

    def flag_traffic(self, most: int = _MOST_TRAFFIC) -> None:
        """Have the champion answer up to `most` messages, and spend the labels that are left."""
        count = min(most, self._affordable(_ROUND_TWO_TOKENS, self._usual_reply_tokens))
        self._say(f"Round two: the champion answers {count} messages, and some are flagged")
        self._serve_for_review(count)
        self.label_for_training("corrections")
        self.label_for_training("flags")
        self.label_for_evaluation()
