"""The time, memory and disk that a run takes to gather many conversations, or long ones."""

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

from benchmarks.options import BANK_TRIAGE, embedded_in
from benchmarks.servers import TRACEWHEEL
from learning.environments.tool_schemas import inferred_tools, without_inferred_mark
from learning.types.tool_calls import calls_in
from webapp.core import bootstrap

_CHATS = 200


def _verdict(passed: bool) -> dict[str, Any]:
    return {
        "split": "train",
        "labels": [{"verdict": "good" if passed else "bad", "source": "reviewer"}],
    }


def _airline(count: int) -> Iterator[dict[str, Any]]:
    """Yield tau-airline's conversations again and again, each time with another first message."""
    records = json.loads((BANK_TRIAGE.with_name("tau-airline") / "gpt-4o-airline.json").read_text())
    tools = without_inferred_mark(
        inferred_tools(call for own in records for call in calls_in(own["traj"]))
    )
    for number, record in enumerate(islice(cycle(records), count)):
        system, first, *rest = record["traj"]
        messages = [system, first | {"content": f"{first['content']} ({number})"}, *rest]
        yield {"id": str(number), "messages": messages, "tools": tools} | _verdict(record["reward"])


def _chats(turns: int) -> Iterator[dict[str, Any]]:
    for number in range(_CHATS):
        messages = [
            {"role": role, "content": f"Chat {number}, turn {turn}. " + "Some more words. " * 15}
            for turn in range(turns)
            for role in ("user", "assistant")
        ]
        yield {"id": str(number), "messages": messages} | _verdict(number % 2 == 0)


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
    before = _peak_megabytes()
    started = time.perf_counter()
    tasks = len(frozen_datasets(run).train.tasks)
    seconds = time.perf_counter() - started
    frozen_datasets(run)
    figures = {
        "tasks": tasks,
        "seconds": round(seconds, 1),
        "peak_mb": round(_peak_megabytes()),
        "added_mb": round(_peak_megabytes() - before),
        "file_mb": round(run.datasets_file.stat().st_size / 1e6, 1),
    }
    print(json.dumps(figures))


def _measure(records: Iterator[dict[str, Any]]) -> Any:
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | embedded_in(home)
        file = Path(home, "traces.jsonl")
        with file.open("w") as lines:
            lines.writelines(json.dumps(record) + "\n" for record in records)
        for command in (["project", "create", "bench"], ["import", file, "--project", "bench"]):
            subprocess.run([TRACEWHEEL, *command], env=environment, check=True, capture_output=True)
        child = [sys.executable, "-m", "benchmarks.gathering", "--child"]
        return json.loads(subprocess.check_output(child, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=20_000)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        _gather()
        return
    figures = {f"{turns}_turns": _measure(_chats(turns)) for turns in (20, 200)}
    print(json.dumps(figures | {"airline": _measure(_airline(options.conversations))}))


if __name__ == "__main__":
    main()
