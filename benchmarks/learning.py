"""Measures GRPO alone: from the demo's first adapter, with its flags but no more SFT."""

import json
import sys
from argparse import Namespace
from statistics import fmean
from typing import Any

from benchmarks.options import parse_options
from benchmarks.servers import product
from learning.errors import UserError
from webapp.demo.data import load_data
from webapp.demo.rounds import Demo


def _measure(url: str, key: str, seed: int, options: Namespace) -> dict[str, Any]:
    demo = Demo(
        url=url,
        project=f"seed-{seed}",
        api_key=key,
        data=load_data(options.data),
        seed=seed,
        corrections=options.corrections,
        flags=options.flags,
    )
    first_run, release = demo.round_one()
    if release["status"] != "promoted":
        raise UserError(f"Round one's adapter was not promoted. {release['reason']}")

    demo.flag_traffic()
    grpo_run = demo.train(gate=False, warm_start_epochs=0)
    metrics = {
        "seed": seed,
        "round_one": demo.accuracy(first_run["candidate"]),
        "grpo": demo.accuracy(grpo_run["candidate"]),
    }
    for name in ("corrections", "flags", "supervised"):
        metrics[name] = grpo_run["summary"][name]
    print(metrics, file=sys.stderr)
    return metrics


def main() -> None:
    options = parse_options(__doc__)
    with product() as (url, new_key):
        runs = [_measure(url, new_key(f"seed-{seed}"), seed, options) for seed in options.seeds]

    gain = fmean(run["grpo"] - run["round_one"] for run in runs)
    print(json.dumps({"gain": gain, "runs": runs}))


if __name__ == "__main__":
    main()
