"""Measures what GRPO learns from a simulated judge, after the demo's corrections and no flags."""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import servers
from benchmarks.options import DATA
from benchmarks.simulated_judge import MODEL_NAME, RANDOM_SHARE, SimulatedJudge
from learning.errors import UserError
from learning.types.json_values import parse_if_json
from webapp.demo.client import GatewayReply
from webapp.demo.data import DemoData, LabelledText, load_data
from webapp.demo.traffic import SimulatedApp

_MOST_JUDGE_CALLS = 1500
_STAGES = ("base", "warm_start", "final")
_TRACES_IN_A_POST = 500
_NO_REPLY = "(No reply was generated.)"


class _JudgedApp(SimulatedApp):
    """An app whose traffic, but for the first corrections, is rewarded only by a judge."""

    def post_traffic(self, count: int) -> None:
        """Post messages as traces, and have the reviewer label those that fall to validation.

        The rubric does not read what production answered, so no reply is generated for them.
        """
        items = self._unsent[:count]
        self._unsent = self._unsent[count:]
        self._say(f"Posting {len(items)} messages as traces, with no replies or training labels")
        items_by_id = {f"posted-{number}": item for number, item in enumerate(items)}
        traces = [self._trace_of(trace_id, item) for trace_id, item in items_by_id.items()]
        for start in range(0, len(traces), _TRACES_IN_A_POST):
            self._product.api("POST", "/traces", traces[start : start + _TRACES_IN_A_POST])

        splits = self._product.splits(set(items_by_id))
        for trace_id, item in items_by_id.items():
            if splits[trace_id] == "validation" and self.reviewer.has_left("validation"):
                reply = GatewayReply(trace_id, _NO_REPLY)
                self.reviewer.send("validation", item, reply, correcting=True)

    def _trace_of(self, trace_id: str, item: LabelledText) -> dict[str, Any]:
        messages = [
            {"role": "system", "content": self._data.prompt},
            {"role": "user", "content": item.text},
            {"role": "assistant", "content": _NO_REPLY},
        ]
        return {
            "id": trace_id,
            "messages": messages,
            "temperature": 0,
            "max_tokens": self._max_tokens,
        }


def _rubric_for(data: DemoData) -> dict[str, Any]:
    # Plain labels are compared exactly, since by meaning a long one would be sent to the judge.
    is_json = all(not isinstance(parse_if_json(item.label), str) for item in data.train)
    reference = {
        "kind": "reference",
        "name": "Same as the reference",
        "match": "meaning" if is_json else "exact",
    }
    rank = {
        "kind": "rank",
        "name": "Ranked by the simulated judge",
        "criterion": "The reply does what the system prompt asks.",
    }
    return {"terms": [reference, rank]}


def _measure(
    app: _JudgedApp, data: DemoData, judge: SimulatedJudge, options: argparse.Namespace
) -> dict[str, Any]:
    """Train once, with a warm start and then GRPO, and measure each stage on the test set."""
    calls_before = judge.calls
    app.begin(_rubric_for(data))
    app.correct_traffic()
    app.post_traffic(options.traffic)

    config = {
        "steps": options.steps,
        "tasks_per_step": options.tasks_per_step,
        # The budget of calls ends the run, and validation takes as long as two steps.
        "patience": 0,
        "validate_every": 30,
        # Those with a label come first, so validation has only those.
        "validation_tasks": app.reviewer.given["validation"],
    }
    run = app.train(gate=False, **(config | options.config))

    candidates = {
        "base": run["parent"],
        "warm_start": run["warm_start"] or run["parent"],
        "final": run["candidate"],
    }
    summary = run["summary"]
    return {
        "accuracy": {stage: app.accuracy(name) for stage, name in candidates.items()},
        "judge_calls": judge.calls - calls_before,
        "corrections": summary["corrections"],
        "flags": summary["flags"],
        "validation_labels": app.reviewer.given["validation"],
        "held_out_labels": app.reviewer.given["held-out"],
        "tasks": summary["tasks"],
        "steps": summary["steps"],
        "best_step": summary["best_step"],
    }


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "assistant-slots")
    parser.add_argument("--seeds", type=int, nargs="+", default=(0, 1, 2))
    parser.add_argument("--corrections", type=int, default=64)
    parser.add_argument(
        "--traffic", type=int, default=2000, help="messages, of which three quarters become tasks"
    )
    parser.add_argument("--steps", type=int, default=90)
    parser.add_argument("--tasks-per-step", type=int, default=16)
    parser.add_argument("--config", type=json.loads, default={}, help="more settings, as JSON")
    options = parser.parse_args()

    if not isinstance(options.config, dict):
        parser.error("--config must be a JSON object")
    if options.steps * options.tasks_per_step > _MOST_JUDGE_CALLS:
        parser.error(f"each task of each step may take a call, and the most is {_MOST_JUDGE_CALLS}")
    return options


def main() -> None:
    options = _parse_options()
    try:
        data = load_data(options.data)
    except UserError as error:
        sys.exit(str(error))

    # The judge is never told the test set's labels.
    judge = SimulatedJudge(data.train)
    runs = []
    with servers.serving("/v1/chat/completions", judge.answer) as judge_url:
        settings = {"TRACEWHEEL_JUDGE_URL": f"{judge_url}/v1", "TRACEWHEEL_JUDGE_MODEL": MODEL_NAME}
        with servers.product(settings) as (url, new_key):
            for seed in options.seeds:
                app = _JudgedApp(
                    url=url,
                    project=f"seed-{seed}",
                    api_key=new_key(f"seed-{seed}"),
                    data=data,
                    seed=seed,
                    corrections=options.corrections,
                    flags=0,
                )
                runs.append({"seed": seed} | _measure(app, data, judge, options))
                print(runs[-1], file=sys.stderr)

    accuracy = {stage: fmean(run["accuracy"][stage] for run in runs) for stage in _STAGES}
    most_calls = max(run["judge_calls"] for run in runs)
    results = {
        "judge": f"simulated, with {RANDOM_SHARE:.0%} of its scores random",
        "accuracy": accuracy,
        "gain": accuracy["final"] - accuracy["warm_start"],
        "judge_calls": most_calls,
        "runs": runs,
    }
    print(json.dumps(results))
    if most_calls > _MOST_JUDGE_CALLS:
        sys.exit(f"A run took {most_calls} calls, and the most is {_MOST_JUDGE_CALLS}.")


if __name__ == "__main__":
    main()
