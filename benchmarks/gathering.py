"""Measures the time, memory and disk that a run takes to gather many or long conversations."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.options import embedded_in, read_airline_records
from benchmarks.servers import TRACEWHEEL
from learning.environments.tool_schemas import inferred_tools, without_inferred_mark
from learning.types.tool_calls import calls_in
from webapp.core import bootstrap

_CHATS = 200


def _labelled_trace(number: int, messages: list[Any], *, is_good: bool) -> dict[str, Any]:
    label = {"verdict": "good" if is_good else "bad", "source": "reviewer"}
    return {
        "id": str(number),
        "messages": messages,
        "split": "train",
        "labels": [label],
    }


def _airline_traces(count: int) -> Iterator[dict[str, Any]]:
    """Yield tau-airline's conversations again and again, each time with another first message."""
    records = read_airline_records()
    calls = (call for record in records for call in calls_in(record["traj"]))
    tools = without_inferred_mark(inferred_tools(calls))

    for number, record in enumerate(islice(cycle(records), count)):
        system, first, *rest = record["traj"]
        numbered = first | {"content": f"{first['content']} ({number})"}
        trace = _labelled_trace(number, [system, numbered, *rest], is_good=bool(record["reward"]))
        trace["tools"] = tools
        yield trace


def _chat_traces(turns: int) -> Iterator[dict[str, Any]]:
    """Yield made-up chats of this many turns, of which every other one is flagged good."""
    for number in range(_CHATS):
        messages = []
        for turn in range(turns):
            content = f"Chat {number}, turn {turn}. " + "Some more words. " * 15
            messages.append({"role": "user", "content": content})
            messages.append({"role": "assistant", "content": content})
        yield _labelled_trace(number, messages, is_good=number % 2 == 0)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _gather() -> None:
    """Gather as a run does, in this fresh process, and then read the file as a resumed run does."""
    bootstrap.set_up_django()
    from webapp.projects.models import Project
    from webapp.training.actions import start_run
    from webapp.training.datasets import frozen_datasets
    from webapp.training.requests import RunRequest

    run = start_run(project=Project.objects.get(), run_request=RunRequest(), actor="the benchmark")
    megabytes_before = _peak_megabytes()

    started = time.perf_counter()
    tasks = len(frozen_datasets(run).train.tasks)
    seconds = time.perf_counter() - started
    frozen_datasets(run)

    metrics = {
        "tasks": tasks,
        "seconds": round(seconds, 1),
        "peak_mb": round(_peak_megabytes()),
        "added_mb": round(_peak_megabytes() - megabytes_before),
        "file_mb": round((run.folder / "datasets.jsonl").stat().st_size / 1e6, 1),
    }
    print(json.dumps(metrics))


def _measure(traces: Iterator[dict[str, Any]]) -> Any:
    """Import the traces into a new installation, and gather them in a process of its own."""
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | embedded_in(home)
        file = Path(home, "traces.jsonl")
        with file.open("w") as output:
            for trace in traces:
                output.write(json.dumps(trace) + "\n")

        create_command = [TRACEWHEEL, "project", "create", "bench"]
        import_command = [TRACEWHEEL, "import", str(file), "--project", "bench"]
        for command in (create_command, import_command):
            subprocess.run(command, env=environment, check=True, capture_output=True)

        gather_command = [sys.executable, "-m", "benchmarks.gathering", "--child"]
        return json.loads(subprocess.check_output(gather_command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=20_000)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        _gather()
        return

    results = {
        "20_turns": _measure(_chat_traces(20)),
        "200_turns": _measure(_chat_traces(200)),
        "airline": _measure(_airline_traces(options.conversations)),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
