"""The data folders, flags and environment variables that benchmarks share."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

DATA = Path(__file__).parents[2] / "shared" / "data"
BANK_TRIAGE = DATA / "bank-triage"
TAU_AIRLINE = DATA / "tau-airline"
AIRLINE_FILE = "gpt-4o-airline.json"


def parse_options(description: str | None, seeds: Sequence[int] = (0, 1, 2)) -> argparse.Namespace:
    """Parse the flags of a benchmark that uses the demo's data."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=BANK_TRIAGE)
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    parser.add_argument("--corrections", type=int, default=64)
    parser.add_argument("--flags", type=int, default=300)
    return parser.parse_args()


def read_airline_records(folder: Path = TAU_AIRLINE) -> list[dict[str, Any]]:
    """Return tau-airline's trials. Each has its messages in `traj`, and a `reward` of 0 or 1."""
    text = (folder / AIRLINE_FILE).read_text()
    return list(json.loads(text))


def read_json_lines(file: Path) -> list[dict[str, Any]]:
    lines = file.read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def embedded_in(home: str) -> dict[str, str]:
    """Return variables that keep a benchmark from a real installation's database and broker."""
    return {
        "TRACEWHEEL_HOME": home,
        "DATABASE_URL": "",
        "CELERY_BROKER_URL": "",
    }
