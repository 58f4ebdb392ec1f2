"""GRPO alone: from the demo's first adapter, with its flags but no more supervised training."""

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
    data = load_data(options.data)
    demo = Demo(url, f"seed-{seed}", key, data, seed, options.corrections, options.flags)
    first, release = demo.round_one()
    if release["status"] != "promoted":
        raise UserError(f"Round one's adapter was not promoted. {release['reason']}")
    demo.flag_traffic()
    second = demo.train(gate=False, warm_start_epochs=0)
    figures = {
        "seed": seed,
        "round_one": demo.accuracy(first["candidate"]),
        "grpo": demo.accuracy(second["candidate"]),
        **{name: second["summary"][name] for name in ("corrections", "flags", "supervised")},
    }
    print(figures, file=sys.stderr)
    return figures


def main() -> None:
    options = parse_options(__doc__)
    with product() as (url, new_key):
        runs = [_measure(url, new_key(f"seed-{seed}"), seed, options) for seed in options.seeds]
    gain = fmean(run["grpo"] - run["round_one"] for run in runs)
    print(json.dumps({"gain": gain, "runs": runs}))


if __name__ == "__main__":
    main()
