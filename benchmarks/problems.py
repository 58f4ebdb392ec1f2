"""Measures whether the running product finds planted kinds of failure, with no judge.

It also reports the problems that it finds in DeFacto's written explanations, where that data is.
"""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.options import DATA, read_json_lines
from benchmarks.problem_traffic import CONVERSATIONS, ONE_OFF, planted_traffic
from benchmarks.servers import product
from webapp.demo.client import ProductClient
from webapp.demo.problems import search_for_problems

_PURE = 0.8
_WAVES = 4
_TRACES_PER_REQUEST = 250
_ERROR_TYPES = {
    (True, False): "intrinsic",
    (False, True): "extrinsic",
    (True, True): "both",
    (False, False): "neither",
}


def _send(client: ProductClient, traces: list[dict[str, Any]]) -> None:
    for start in range(0, len(traces), _TRACES_PER_REQUEST):
        client.api("POST", "/traces", traces[start : start + _TRACES_PER_REQUEST])


def _members(client: ProductClient, problem: dict[str, Any]) -> list[str]:
    """Return the ids of the traces that the API lists for a problem, which are training traces."""
    trace_ids = []
    cursor = ""
    while cursor is not None:
        page = client.api("GET", f"/problems/{problem['id']}/examples", cursor=cursor)
        trace_ids += [example["trace_id"] for example in page["items"]]
        cursor = page["next_cursor"]
    return trace_ids


def _describe(
    client: ProductClient, problems: list[dict[str, Any]], kinds: dict[str, str]
) -> list[dict[str, Any]]:
    """Return each problem's commonest kind, with its purity and recall in the training split."""
    splits = client.splits(set(kinds))
    in_training = Counter(kind for trace_id, kind in kinds.items() if splits[trace_id] == "train")
    rows = []
    for problem in problems:
        members = _members(client, problem)
        [(kind, count)] = Counter(kinds[trace_id] for trace_id in members).most_common(1)
        row = {
            "name": problem["name"],
            "size": problem["size"],
            "kind": kind,
            "purity": round(count / len(members), 3),
            "recall": round(count / in_training[kind], 3),
        }
        print(row, file=sys.stderr)
        rows.append(row)
    return rows


def _measure_planted(client: ProductClient, case_set: str, seed: int) -> dict[str, Any]:
    """Send the traffic in waves, with a search after each."""
    traffic = planted_traffic(case_set, seed)
    wave_size = CONVERSATIONS // _WAVES
    problem_of: dict[str, int] = {}
    moved = 0
    for start in range(0, CONVERSATIONS, wave_size):
        _send(client, traffic.traces[start : start + wave_size])
        problems = search_for_problems(client)
        latest = {
            trace_id: problem["id"]
            for problem in problems
            for trace_id in _members(client, problem)
        }
        moved += sum(latest.get(trace_id) != earlier for trace_id, earlier in problem_of.items())
        problem_of = latest

    rows = _describe(client, problems, traffic.kinds)
    pure = [row for row in rows if row["purity"] >= _PURE and row["kind"] != ONE_OFF]
    return {
        "seed": seed,
        "kinds_found": len({row["kind"] for row in pure}),
        "impure_problems": len(rows) - len(pure),
        "failures_that_changed_problem": moved,
        "problems": rows,
    }


def _measure_defacto(client: ProductClient, folder: Path) -> dict[str, Any]:
    """Send each faulty summary with its explanation as a reviewer's note."""
    rows = read_json_lines(folder / "train.jsonl") + read_json_lines(folder / "val.jsonl")
    traces = []
    kinds = {}
    for number, row in enumerate(row for row in rows if row["has_error"]):
        trace_id = f"summary-{number}"
        kinds[trace_id] = _ERROR_TYPES[row["intrinsic_error"], row["extrinsic_error"]]
        messages = [
            {"role": "user", "content": f"Summarise this article.\n\n{row['article']}"},
            {"role": "assistant", "content": row["candidate"]},
        ]
        label = {"verdict": "bad", "source": "reviewer", "note": row["feedback"]["explanation"]}
        traces.append({"id": trace_id, "messages": messages, "labels": [label]})

    _send(client, traces)
    started = time.monotonic()
    problems = search_for_problems(client)
    return {
        "failures": len(traces),
        "error_types": Counter(kinds.values()),
        "in_a_problem": sum(problem["size"] for problem in problems),
        "search_seconds": round(time.monotonic() - started, 1),
        "problems": _describe(client, problems, kinds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "defacto")
    parser.add_argument("--seeds", type=int, nargs="+", default=(0, 1, 2))
    parser.add_argument("--cases", choices=("reported", "tuning"), default="reported")
    options = parser.parse_args()

    with product(inference=False) as (url, new_key):

        def new_project(name: str) -> ProductClient:
            return ProductClient(url, name, new_key(name))

        runs = [
            _measure_planted(new_project(f"seed-{seed}"), options.cases, seed)
            for seed in options.seeds
        ]
        defacto = None
        if options.data.is_dir():
            defacto = _measure_defacto(new_project("defacto"), options.data)
        else:
            print(f"DeFacto is not in {options.data}, and is left out.", file=sys.stderr)

    figures = {
        "conversations": CONVERSATIONS,
        "kinds_planted": 5,
        "kinds_found": min(run["kinds_found"] for run in runs),
        "runs": runs,
        "defacto": defacto,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
