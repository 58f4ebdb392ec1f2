import argparse
from collections.abc import Sequence
from pathlib import Path

BANK_TRIAGE = Path(__file__).parents[2] / "shared" / "data" / "bank-triage"


def parse_options(description: str | None, seeds: Sequence[int] = (0, 1, 2)) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=BANK_TRIAGE)
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    parser.add_argument("--corrections", type=int, default=64)
    parser.add_argument("--flags", type=int, default=300)
    return parser.parse_args()


def embedded_in(home: str) -> dict[str, str]:
    """Variables that keep a benchmark away from a real installation's database and broker."""
    return {"TRACEWHEEL_HOME": home, "DATABASE_URL": "", "CELERY_BROKER_URL": ""}
