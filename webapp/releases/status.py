"""A release's statuses, and the decision with which a stage of the gate chooses the next one."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import TextChoices

from learning.types.records import Record

MIN_TASKS = 20
"""The fewest held-out tasks on which candidates are compared."""
MIN_UNITS = 20
"""The fewest independent units among those tasks. A unit is a conversation, or a group of them."""

_Evidence = TypeVar("_Evidence", bound=Record)


class Status(TextChoices):
    # Both candidates are answering held-out tasks.
    OFFLINE = "offline", "Comparing offline"
    # The challenger answers live requests, and nobody gets its replies.
    SHADOW = "shadow"
    # Users are split between the two candidates.
    LIVE = "live", "Live test"
    # The live test met the rule, and the champion still serves everyone.
    PASSED = "passed", "Waiting for approval"
    # The challenger became the champion. A holdback may still be watching it.
    PROMOTED = "promoted"
    # A stage showed that the challenger is worse, or that it breaks a pin, a veto or a guardrail.
    REJECTED = "rejected"
    # A stage could show neither that the rule is met nor that it is not.
    INCONCLUSIVE = "inconclusive", "Not enough evidence"
    # An admin or another release's rollback ended it, or it passed and was for offline only.
    STOPPED = "stopped"
    # The offline comparison could not be made, as when a server is down.
    FAILED = "failed"
    # It was promoted, and then the old champion was brought back.
    ROLLED_BACK = "rolled_back", "Rolled back"


OPEN = [Status.OFFLINE, Status.SHADOW, Status.LIVE, Status.PASSED]
"""The statuses of a release that is under way. A project has at most one such release."""


@dataclass(frozen=True)
class GateDecision(Generic[_Evidence]):
    """What a stage of the gate concludes: the release's next status, why, and the evidence."""

    status: Status
    reason: str
    evidence: _Evidence


def describe_interval(interval: tuple[float, float]) -> str:
    """Put an interval for the difference of two shares into words, in percentage points."""
    low, high = interval
    return f"95% interval {100 * low:+.1f} to {100 * high:+.1f} points"
