"""What each method buys on one task, from the product's own leaderboard."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.options import parse_options
from benchmarks.servers import answers, free_port, product, running, wait_until
from learning.errors import UserError
from webapp.demo.data import load_data
from webapp.demo.rounds import RUBRIC, Demo

_LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_TEACHER_REPLIES = 128
_OPTIMISER_REPLIES = 80
_TASKS = 200
_VOTES = 8
_TRAFFIC = 800
_STEPS = 20
_PROMPT_TOKENS = 200
_ROLES = ("system", "user", "assistant")
Method = dict[str, Any]


def _method(candidate: str, labels: int = 0, seconds: float = 0) -> Method:
    return {"candidate": candidate, "labels": labels, "seconds": round(seconds)}


class Methods(Demo):
    def compare(self, large_url: str) -> dict[str, Any]:
        self.begin(RUBRIC)
        large = self._variant(base_model=_LARGE, upstream=large_url)
        methods = {"prompted_135m": _method("base"), "prompted_1.7b": _method(large)}
        # First, since a run also learns from whatever labels there are.
        methods["distillation"] = self._distil(large)
        methods |= self._train_on_labels()
        for name, method in (("majority_vote", "majority"), ("best_of_n", "best")):
            selection = {"method": method, "samples": _VOTES}
            warm = methods["warm_start"]
            voter = self._variant(candidate=warm["candidate"], selection=selection)
            methods[name] = warm | {"candidate": voter}
        methods["optimised_prompt"] = self._optimise(large, methods["grpo"]["labels"])
        self._say(f"The leaderboard measures {methods}")
        names = [it["candidate"] for it in methods.values()]
        board = self._job("/leaderboards", candidates=names, tasks=_TASKS, samples=0)
        rows = {row["name"]: row for row in board["rows"]}
        methods = {name: it | rows[it["candidate"]] for name, it in methods.items()}
        accuracy = {name: (it.get("accuracy") or {}).get("mean") for name, it in methods.items()}
        return {"accuracy": accuracy, "methods": methods}

    def _variant(self, **asked: Any) -> str:
        return str(self._product.api("POST", "/variants", asked)["name"])

    def _job(self, route: str, **asked: Any) -> dict[str, Any]:
        job: dict[str, Any] = self._product.api("POST", route, asked)
        while job["state"] in ("queued", "running"):
            time.sleep(2)
            job = self._product.api("GET", f"{route}/{job['id']}")
        if job["error"]:
            raise UserError(job["error"])
        return job

    def _timed_run(self, teacher: object = None, **config: Any) -> tuple[dict[str, Any], float]:
        asked = {"config": config | {"seed": self._seed}, "teacher": teacher, "gate": False}
        started = time.monotonic()
        return self.finished(self._product.api("POST", "/runs", asked)), time.monotonic() - started

    def _distil(self, large: str) -> Method:
        started = time.monotonic()
        prompt = self._data.prompt
        texts = [self._unsent.pop().text for _ in range(_TEACHER_REPLIES)]
        replies = self._product.ask(prompt, texts, self._max_tokens, large)
        turns = (
            zip(_ROLES, (prompt, text, it.text), strict=True)
            for text, it in zip(texts, replies, strict=True)
        )
        traces = [
            {"model": _LARGE, "messages": [{"role": role, "content": said} for role, said in turn]}
            for turn in turns
        ]
        self._product.api("POST", "/traces", traces)
        run, _ = self._timed_run({"model": _LARGE, "keep": "all"}, steps=0)
        return _method(run["candidate"], 0, time.monotonic() - started)

    def _train_on_labels(self) -> dict[str, Method]:
        """As in the demo, but shorter, and with no live test."""
        self.correct_traffic()
        first, before = self._timed_run(steps=0)
        self._product.api("POST", "/releases", {"challenger": first["candidate"]})
        self._product.api("POST", "/releases/1/override", {"reason": "Its replies get the flags."})
        self.flag_traffic(_TRAFFIC)
        run, seconds = self._timed_run(steps=_STEPS)
        labels = run["summary"]["corrections"] + run["summary"]["flags"]
        grpo = sum(
            it["figures"].get("seconds", 0) for it in run["history"] if it["stage"] == "grpo"
        )
        return {
            "warm_start": _method(run["warm_start"], labels, before + seconds - grpo),
            "grpo": _method(run["candidate"], labels, before + seconds),
        }

    def _optimise(self, large: str, labels: int) -> Method:
        started = time.monotonic()
        job = self._job(
            "/optimisations",
            candidate=large,
            budget=_OPTIMISER_REPLIES,
            prompt_tokens=_PROMPT_TOKENS,
        )
        found = _method(job["result"] or large, labels, time.monotonic() - started)
        return found | {"optimiser": job["findings"]}


def main() -> None:
    options = parse_options(__doc__)
    port = free_port()
    url = f"http://127.0.0.1:{port}/v1"
    serve = [sys.executable, "-m", "learning.server", _LARGE]
    settings = {"TRACEWHEEL_JUDGE_URL": url, "TRACEWHEEL_JUDGE_MODEL": _LARGE}
    settings["TRACEWHEEL_ALLOWED_NETWORKS"] = "127.0.0.1"
    with (
        tempfile.TemporaryDirectory() as folder,
        running([*serve, str(port)], {}, Path(folder, "large.log")),
        product(settings) as (address, new_key),
    ):
        wait_until(lambda: answers(f"{url}/models"))
        labels = (options.seeds[0], options.corrections, options.flags)
        methods = Methods(address, "methods", new_key("methods"), load_data(options.data), *labels)
        print(json.dumps(methods.compare(url)))


if __name__ == "__main__":
    main()
