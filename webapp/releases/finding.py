from dataclasses import dataclass
from typing import Any

from webapp.releases.models import Status


@dataclass(frozen=True)
class Finding:
    """What a stage of the gate concludes: the release's next status, why, and the figures."""

    status: Status
    reason: str
    evidence: dict[str, Any]


def in_points(low: float, high: float) -> str:
    return f"95% interval {100 * low:+.1f} to {100 * high:+.1f} points"
