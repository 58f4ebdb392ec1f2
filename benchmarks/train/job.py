"""What the benchmark and a trainer's process say to each other.

The trainer reads a `Job` from the file that its argument names, and prints that it is ready. It
then takes a step for each line of input, and prints that step's metrics. TRL's side imports this
too, so it needs only the standard library.
"""

import json
import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict

READY = "ready"
METRICS = "metrics"


class RenderedPrompt(TypedDict):
    """One prompt, as tokens for Tracewheel and as text for TRL."""

    tokens: list[int]
    text: str


@dataclass(frozen=True)
class Job:
    """The steps that a trainer takes. Each uses the next `tasks` of the prompts."""

    model: str
    dtype: str
    rank: int
    target_modules: list[str]
    learning_rate: float
    tasks: int
    group_size: int
    new_tokens: int
    prompts: list[RenderedPrompt]
    trl_settings: dict[str, Any]
    """`micro_batch`, and further arguments of TRL's `GRPOConfig`."""

    @classmethod
    def read(cls, path: str) -> Self:
        return cls(**json.loads(Path(path).read_text()))


def report_ready() -> None:
    print(READY, flush=True)


def report_step(seconds: float, **other_metrics: float) -> None:
    """Print a step's metrics, with the most memory that this process has taken."""
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    metrics = {"seconds": seconds, "gigabytes": kilobytes / 1e6} | other_metrics
    print(METRICS, json.dumps(metrics), flush=True)
