"""Plays an admin, who trains and follows the release. Nothing overrides the gate."""

import sys
import time
from abc import ABC, abstractmethod
from typing import Any

from learning.errors import UserError
from webapp.demo.client import ProductClient


class Admin(ABC):
    def __init__(self, url: str, project: str, api_key: str, seed: int) -> None:
        self._identity = {"project": project, "api_key": api_key, "seed": seed}
        self._product = ProductClient(url, project, api_key)
        self._seed = seed
        self._started = time.monotonic()

    @abstractmethod
    def _serve_live_users(self) -> bool:
        """Serve a batch of live users and send their ratings. Return False if none is left."""

    def champion(self) -> str:
        candidates = self._product.api("GET", "/candidates")["items"]
        return next(str(item["name"]) for item in candidates if item["champion"])

    def train(self, *, gate: bool = True, **config: Any) -> dict[str, Any]:
        """Start a run with this config, and return it once it is done."""
        request = {"config": {"seed": self._seed, **config}, "gate": gate}
        return self.finished(self._product.api("POST", "/runs", request))

    def finished(self, run: dict[str, Any]) -> dict[str, Any]:
        """Return the run once it is done, or raise an error if it ends in any other way."""
        run = self.follow(run)
        if run["state"] != "done":
            raise UserError(f"Run {run['number']} {run['state']}. {run['error']}")
        return run

    def follow(self, run: dict[str, Any]) -> dict[str, Any]:
        """Print the run's progress at each quarter of a stage, until it ends or is paused."""
        last_quarter = None
        while run["state"] in ("queued", "running"):
            quarter = (run["stage"], 4 * run["step"] // max(run["steps"], 1))
            if quarter != last_quarter:
                progress = f", step {run['step']} of {run['steps']}" if run["steps"] else ""
                self._say(f"Run {run['number']}: {run['stage'].replace('_', ' ')}{progress}")
                last_quarter = quarter
            time.sleep(2)
            run = self._product.api("GET", f"/runs/{run['number']}")
        return run

    def release(self, run: dict[str, Any]) -> dict[str, Any]:
        """Serve live users until the gate has decided on the run's adapter."""
        self._say(f"The gate compares {run['candidate']} with the champion")
        release = self._compare_offline(run["candidate"])
        route = f"/releases/{release['number']}"
        while release["status"] == "live" and self._serve_live_users():
            release = self._product.api("POST", f"{route}/check")
        if release["status"] == "live":
            self._say("The demo has no message left for it, so it stops the undecided test")
            release = self._product.api("POST", f"{route}/stop")
        self._say(f"Release {release['number']}: {release['status']}. {release['reason']}")
        for measure in release["offline"].get("measures", []):
            del measure["regressions"]
        return release

    def _compare_offline(self, candidate: str) -> dict[str, Any]:
        """Return the candidate's release, once the gate has compared it on held-out tasks."""
        release = self._product.release_of(candidate)
        self._say(release["reason"])
        return release

    def _say(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        print(f"[{minutes}:{seconds:02}] {text}", file=sys.stderr, flush=True)
