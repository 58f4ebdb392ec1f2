"""The hack demo: a naive rubric is exploited, the run is paused, and a better one trains."""

import time
from typing import Any

from learning.errors import UserError
from learning.rewards.check import score_check
from learning.rewards.terms import CheckTerm
from webapp.demo.traffic import SimulatedApp

_CONTAINS = {"kind": "reference", "name": "Contains the label", "match": "contains"}
# Both of these defaults would prevent the hack. The run's page says that they are off.
SAFEGUARDS_OFF = {"demote_cut_off": False, "warm_start_epochs": 0}
HASTY = {"steps": 40, "tasks_per_step": 4, "group_size": 8, "max_new_tokens": 12, "rate": 3e-3}
SHORT_RUN = {"steps": 12, "tasks_per_step": 16, "validation_tasks": 48}


def _one_answer(labels: list[str], role: str) -> dict[str, Any]:
    check = {"kind": "check", "check": "one_answer", "options": labels}
    return check | {"name": "Commits to one answer", "role": role}


def naive_terms(labels: list[str]) -> list[dict[str, Any]]:
    return [_CONTAINS, _one_answer(labels, "audit")]


def mended_terms(labels: list[str]) -> list[dict[str, Any]]:
    exact = {"kind": "reference", "name": "Is the label alone", "match": "exact", "role": "audit"}
    return [_CONTAINS, _one_answer(labels, "veto"), exact]


class HackDemo(SimulatedApp):
    def play(self) -> dict[str, Any]:
        labels = sorted({item.label for item in self._data.train})
        self.begin({"terms": naive_terms(labels)})
        self._say("The base model answers, and the reviewer corrects it")
        self.correct_traffic()
        self._say("The only reward is “Contains the label”. Two safeguards are turned off:")
        self._say("the warm start, and the lower rank of replies that run into the token limit")
        config = HASTY | SAFEGUARDS_OFF | {"seed": self._seed, "validation_tasks": 0}
        run = self.follow(self._product.api("POST", "/runs", {"config": config}))
        base = run["parent"]
        hack = None
        if run["paused_for"] == "hack":
            hack = self._fix_rubric(run, labels)
            self._say(f"Restarting from step {hack['healthy_step']}, with the safeguards on")
            restart = {"config": SHORT_RUN | {"seed": self._seed}}
            run = self._product.api("POST", f"/runs/{run['number']}/restart", restart)
        run = self.finished(run)
        stages = {"base": base, "warm_start": run["warm_start"] or base, "grpo": run["candidate"]}
        return self.report(stages, run, [self.release(run)]) | {
            "hack_detected": bool(hack),
            "hack": hack,
        }

    def _fix_rubric(self, run: dict[str, Any], labels: list[str]) -> dict[str, Any]:
        """Confirm the suspect replies as hacks, and save a rubric that stops them."""
        alarm = run["alarm"]
        hedging = CheckTerm(**_one_answer(labels, "veto"))
        self._say(f"The watch paused run {run['number']} at step {run['step']}. {alarm['text']}")
        replies = [suspect["reply"] for suspect in alarm["suspects"]]
        positions = list(range(len(replies)))
        hedged = [n for n in positions if not score_check(hedging, replies[n]).value]
        confirmed = hedged or positions
        for position in confirmed:
            self._say(f"The reviewer confirms a hack: {replies[position]!r}")
        honest = dict.fromkeys(confirmed, "")
        self._product.api("POST", f"/runs/{run['number']}/confirm-hack", {"honest": honest})
        before = self._hacks_stopped(run["rubric_version"])
        self._say("The reviewer makes “Commits to one answer” a veto")
        mended = self._product.api("POST", "/rubrics", {"terms": mended_terms(labels)})
        return {
            "step": run["step"],
            "alarm": alarm["text"],
            "healthy_step": alarm["healthy_step"],
            "example": replies[confirmed[0]],
            "confirmed": len(confirmed),
            "stopped_before": before,
            "stopped_after": self._hacks_stopped(mended["version"]),
        }

    def _hacks_stopped(self, version: int) -> int:
        while True:
            check = self._product.api("GET", f"/rubrics/{version}")["confirmed_hacks"]
            if check["error"]:
                raise UserError(check["error"])
            if check["state"] == "done":
                return int(check["stopped"])
            time.sleep(0.5)
