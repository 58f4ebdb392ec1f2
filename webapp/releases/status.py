from dataclasses import dataclass
from typing import Any

from django.db.models import TextChoices

MIN_TASKS = 20
MIN_UNITS = 20
"""A unit is a conversation, or a group of them."""


class Status(TextChoices):
    OFFLINE = "offline", "Comparing offline"
    SHADOW = "shadow"
    LIVE = "live", "Live test"
    PASSED = "passed", "Waiting for approval"
    PROMOTED = "promoted"
    REJECTED = "rejected"
    INCONCLUSIVE = "inconclusive", "Not enough evidence"
    STOPPED = "stopped"
    FAILED = "failed"
    ROLLED_BACK = "rolled_back", "Rolled back"


OPEN = [Status.OFFLINE, Status.SHADOW, Status.LIVE, Status.PASSED]


@dataclass(frozen=True)
class GateDecision:
    """What a stage of the gate concludes: the release's next status, why, and the figures."""

    status: Status
    reason: str
    evidence: dict[str, Any]


def in_points(low: float, high: float) -> str:
    return f"95% interval {100 * low:+.1f} to {100 * high:+.1f} points"
