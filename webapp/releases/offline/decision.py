"""Says what follows from the measures of an offline comparison."""

from webapp.releases.evidence import OfflineMeasure
from webapp.releases.offline.measures import FAILED_CONVERSATIONS
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import MIN_UNITS, Status, describe_interval


def decide_by_measures(measures: list[OfflineMeasure], rule: ReleaseRule) -> tuple[Status, str]:
    """Return REJECTED, INCONCLUSIVE or LIVE, with the reason.

    Any measure can reject. A gain is read only from the first measure that has enough units, or
    from the failed conversations.
    """
    for measure in measures:
        if measure.high < -rule.live_margin:
            return Status.REJECTED, _reason("The challenger is worse", measure)

    large_enough = _large_enough(measures)
    if not large_enough:
        deciding = [measure for measure in measures if measure.decides]
        units = max((_units_of(measure) for measure in deciding), default=0)
        return Status.INCONCLUSIVE, (
            f"The held-out tasks that can be scored come from only {units} conversations or "
            f"groups, and the gate needs {MIN_UNITS}, since tasks of one are not independent: "
            "review more conversations."
        )

    if gain := measure_with_gain(measures):
        return Status.LIVE, _reason("The challenger does better", gain)

    status = Status.INCONCLUSIVE if rule.offline_gain else Status.LIVE
    return status, _reason("No clear gain shows", large_enough[0])


def measure_with_gain(measures: list[OfflineMeasure]) -> OfflineMeasure | None:
    """Return the first measure that may show a gain, and does."""
    large_enough = _large_enough(measures)
    for measure in large_enough:
        can_show_gain = measure is large_enough[0] or measure.name == FAILED_CONVERSATIONS
        if can_show_gain and measure.low > 0:
            return measure
    return None


def _large_enough(measures: list[OfflineMeasure]) -> list[OfflineMeasure]:
    return [measure for measure in measures if measure.decides and _units_of(measure) >= MIN_UNITS]


def _units_of(measure: OfflineMeasure) -> int:
    return measure.units or measure.tasks


def _reason(verdict: str, measure: OfflineMeasure) -> str:
    tasks = f"{measure.tasks} tasks"
    if measure.has_dependent_tasks:
        tasks += f" from {measure.units} conversations or groups"
    if measure.at_random:
        tasks += " drawn at random"
    else:
        tasks += " that were picked, and so estimate no gain"
    return f"{verdict} by {measure.name}, on {tasks} ({describe_interval(measure.interval)})."
