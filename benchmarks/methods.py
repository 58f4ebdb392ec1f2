"""Compares the methods of improving a model on one task, on the product's own leaderboard."""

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

_LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_TEACHER_REPLIES = 128
_OPTIMISER_REPLIES = 80
_TASKS = 200
_VOTES = 8
_TRAFFIC = 800
_STEPS = 20
_PROMPT_TOKENS = 200
_SELECTION_METHODS = {"majority_vote": "majority", "best_of_n": "best"}

Method = dict[str, Any]


def _method(candidate: str, *, labels: int = 0, seconds: float = 0) -> Method:
    """Describe a method by the candidate that it made, and the labels and time that this took."""
    return {"candidate": candidate, "labels": labels, "seconds": round(seconds)}


class MethodComparison(Demo):
    """Makes a candidate by each method, and puts them all on one leaderboard."""

    def compare(self, large_model_url: str) -> dict[str, Any]:
        """Return each method's accuracy, and its row of the leaderboard."""
        self.begin(RUBRIC)
        methods = self._make_candidates(large_model_url)

        self._say(f"The leaderboard measures {methods}")
        leaderboard = self._finished_job(
            "/leaderboards",
            candidates=[method["candidate"] for method in methods.values()],
            tasks=_TASKS,
            samples=0,
        )
        rows = {row["name"]: row for row in leaderboard["rows"]}

        accuracy = {}
        for name, method in methods.items():
            method.update(rows[method["candidate"]])
            # A candidate that could not be measured has no rate.
            rate = method.get("accuracy")
            accuracy[name] = rate["mean"] if rate else None
        return {"accuracy": accuracy, "methods": methods}

    def _make_candidates(self, large_model_url: str) -> dict[str, Method]:
        large_candidate = self._create_variant(base_model=_LARGE_MODEL, upstream=large_model_url)
        methods = {
            "prompted_135m": _method("base"),
            "prompted_1.7b": _method(large_candidate),
        }
        # Distillation comes before any label, since a run also learns from the labels there are.
        methods["distillation"] = self._distil(large_candidate)
        methods |= self._train_on_labels()

        warm_start = methods["warm_start"]
        for name, selection_method in _SELECTION_METHODS.items():
            variant = self._create_variant(
                candidate=warm_start["candidate"],
                selection={"method": selection_method, "samples": _VOTES},
            )
            methods[name] = warm_start | {"candidate": variant}

        labels = methods["grpo"]["labels"]
        methods["optimised_prompt"] = self._optimise_prompt(large_candidate, labels)
        return methods

    def _create_variant(self, **request: Any) -> str:
        variant = self._product.api("POST", "/variants", request)
        return str(variant["name"])

    def _finished_job(self, route: str, **request: Any) -> dict[str, Any]:
        """Start a job, and return it once it has ended."""
        job: dict[str, Any] = self._product.api("POST", route, request)
        while job["state"] in ("queued", "running"):
            time.sleep(2)
            job = self._product.api("GET", f"{route}/{job['id']}")
        if job["error"]:
            raise UserError(job["error"])
        return job

    def _timed_run(
        self, *, steps: int, teacher: dict[str, str] | None = None
    ) -> tuple[dict[str, Any], float]:
        """Train, and return the finished run with the seconds that it took."""
        request = {
            "config": {"steps": steps, "seed": self._seed},
            "teacher": teacher,
            "gate": False,
        }
        started = time.monotonic()
        run = self.finished(self._product.api("POST", "/runs", request))
        return run, time.monotonic() - started

    def _distil(self, teacher_candidate: str) -> Method:
        """Record the large model's replies as traces, and train the small model on them."""
        started = time.monotonic()
        prompt = self._data.prompt
        texts = [self._unsent.pop().text for _ in range(_TEACHER_REPLIES)]
        replies = self._product.ask(prompt, texts, self._max_tokens, teacher_candidate)

        traces = []
        for text, reply in zip(texts, replies, strict=True):
            messages = [
                {"role": "system", "content": prompt},
                {"role": "user", "content": text},
                {"role": "assistant", "content": reply.text},
            ]
            traces.append({"model": _LARGE_MODEL, "messages": messages})
        self._product.api("POST", "/traces", traces)

        run, _ = self._timed_run(steps=0, teacher={"model": _LARGE_MODEL, "keep": "all"})
        return _method(run["candidate"], seconds=time.monotonic() - started)

    def _train_on_labels(self) -> dict[str, Method]:
        """Train two rounds as the demo does, but shorter, and with no live test."""
        self.correct_traffic()
        first_run, first_seconds = self._timed_run(steps=0)
        self._product.api("POST", "/releases", {"challenger": first_run["candidate"]})
        self._product.api("POST", "/releases/1/override", {"reason": "Its replies get the flags."})

        self.flag_traffic(_TRAFFIC)
        run, second_seconds = self._timed_run(steps=_STEPS)

        labels = run["summary"]["corrections"] + run["summary"]["flags"]
        seconds = first_seconds + second_seconds
        grpo_steps = [step for step in run["history"] if step["stage"] == "grpo"]
        grpo_seconds = sum(step["figures"].get("seconds", 0) for step in grpo_steps)
        return {
            "warm_start": _method(run["warm_start"], labels=labels, seconds=seconds - grpo_seconds),
            "grpo": _method(run["candidate"], labels=labels, seconds=seconds),
        }

    def _optimise_prompt(self, candidate: str, labels: int) -> Method:
        started = time.monotonic()
        job = self._finished_job(
            "/optimisations",
            candidate=candidate,
            budget=_OPTIMISER_REPLIES,
            prompt_tokens=_PROMPT_TOKENS,
        )
        seconds = time.monotonic() - started

        method = _method(job["result"] or candidate, labels=labels, seconds=seconds)
        method["optimiser"] = job["findings"]
        return method


def main() -> None:
    options = parse_options(__doc__)
    port = free_port()
    large_model_url = f"http://127.0.0.1:{port}/v1"
    server_command = [sys.executable, "-m", "learning.server", _LARGE_MODEL, str(port)]
    settings = {
        "TRACEWHEEL_JUDGE_URL": large_model_url,
        "TRACEWHEEL_JUDGE_MODEL": _LARGE_MODEL,
        "TRACEWHEEL_ALLOWED_NETWORKS": "127.0.0.1",
    }

    with (
        tempfile.TemporaryDirectory() as folder,
        running(server_command, {}, Path(folder, "large.log")),
        product(settings) as (url, new_key),
    ):
        wait_until(lambda: answers(f"{large_model_url}/models"))
        comparison = MethodComparison(
            url=url,
            project="methods",
            api_key=new_key("methods"),
            data=load_data(options.data),
            seed=options.seeds[0],
            corrections=options.corrections,
            flags=options.flags,
        )
        print(json.dumps(comparison.compare(large_model_url)))


if __name__ == "__main__":
    main()
