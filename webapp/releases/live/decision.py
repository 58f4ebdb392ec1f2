"""What an experiment has seen so far, and what follows from it. Nothing here reads the database."""

from enum import Enum, auto
from typing import NamedTuple, Self

from learning.stats.tally import ARMS, Tally, is_uneven
from webapp.releases.evidence import ArmMetrics, ExperimentState, LiveEvidence
from webapp.releases.live.guardrails import Guardrails
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import Status, describe_interval

_UNEVEN_ENROLMENT_ALPHA = 0.001
_UNEVEN_RATING_ALPHA = 0.005
# A test passes only once half of the units that owe a veto check have had it, or this many.
_ENOUGH_VETO_CHECKS = 100

_DETAIL = "{detail}"
"""Stands in a reason for the metric's interval, which is slow to find. See `explain`."""


class Cause(Enum):
    """The evidence on which a decision rests."""

    METRIC = auto()
    GUARDRAIL = auto()
    UNEVEN_ARMS = auto()
    """One arm has enrolled more units than chance explains, or has had more of them rated."""


class LiveDecision(NamedTuple):
    """An experiment's next status, and why."""

    status: Status
    cause: Cause
    reason: str
    """The cause in words, for `LiveComparison.explain` to complete."""


class LiveComparison:
    """The running comparison of an experiment's two arms, by the metric and the guardrails."""

    def __init__(self, rule: ReleaseRule) -> None:
        self.rule = rule
        self.metric = Tally()
        self.guardrails = Guardrails(rule)
        self.enrolled = dict.fromkeys(ARMS, 0)
        self.rated = dict.fromkeys(ARMS, 0)
        self.calls = 0
        # These count the units that were chosen for a veto check, and those that have had it.
        self.vetoes_owed = 0
        self.vetoes_graded = 0

    @classmethod
    def from_state(cls, rule: ReleaseRule, state: ExperimentState | None) -> Self:
        """Go on from a stored state, or start afresh if there is none."""
        comparison = cls(rule)
        if state is None:
            return comparison
        comparison.metric = Tally.from_state(state.metric)
        for key, tally_state in state.guardrails.items():
            comparison.guardrails.tallies[key] = Tally.from_state(tally_state)
        comparison.enrolled = dict(state.enrolled)
        comparison.rated = dict(state.rated)
        comparison.calls = state.calls
        comparison.vetoes_owed = state.vetoes_owed
        comparison.vetoes_graded = state.vetoes_graded
        return comparison

    def state(self) -> ExperimentState:
        """Return what must be stored for the comparison to go on."""
        return ExperimentState(
            metric=self.metric.state(),
            guardrails={key: tally.state() for key, tally in self.guardrails.tallies.items()},
            enrolled=self.enrolled,
            rated=self.rated,
            calls=self.calls,
            vetoes_owed=self.vetoes_owed,
            vetoes_graded=self.vetoes_graded,
        )

    @property
    def units(self) -> int:
        """The number of units that have a value."""
        return self.metric.units

    @property
    def units_enrolled(self) -> int:
        return sum(self.enrolled.values())

    def add_value(self, arm: str, mean: float, rated: bool = True) -> None:
        """Add one unit's value, which counts once however many calls the unit made.

        A unit is not `rated` if its value is only the zero for calls that its candidate failed.
        """
        self.metric.add(arm, mean)
        if rated:
            self.rated[arm] += 1

    def decide(self) -> LiveDecision:
        """Return a live test's next status, and its cause.

        The first of these that holds decides:

        1. The arms have not enrolled evenly: INCONCLUSIVE.
        2. A guardrail has tripped, or the metric's interval lies below -`live_margin`: REJECTED.
        3. The arms have not been rated evenly: INCONCLUSIVE.
        4. The interval lies above -`live_margin`: PASSED, once the vetoes have been checked.
        5. The test has reached its limit of units: INCONCLUSIVE.

        The decision is valid however often it is asked for.
        """
        champions = self.enrolled["champion"]
        challengers = self.enrolled["challenger"]
        if is_uneven(champions, challengers, _UNEVEN_ENROLMENT_ALPHA):
            reason = (
                f"The arms have {champions} and {challengers} units, which an even split would not "
                "give, so calls are being lost and the test cannot be trusted."
            )
            return LiveDecision(Status.INCONCLUSIVE, Cause.UNEVEN_ARMS, reason)

        if violation := self.guardrails.first_violation():
            reason = f"A guardrail stopped the test: {violation}."
            return LiveDecision(Status.REJECTED, Cause.GUARDRAIL, reason)

        side = self.metric.side_of(-self.rule.live_margin)
        if side == "below":
            reason = f"The challenger is worse live {_DETAIL}."
            return LiveDecision(Status.REJECTED, Cause.METRIC, reason)

        champions = self.rated["champion"]
        challengers = self.rated["challenger"]
        if is_uneven(champions, challengers, _UNEVEN_RATING_ALPHA):
            reason = (
                f"{champions} of the champion's units have a value and {challengers} of the "
                "challenger's, so the arms cannot be compared by it."
            )
            return LiveDecision(Status.INCONCLUSIVE, Cause.UNEVEN_ARMS, reason)

        if side == "above":
            return self._decide_after_metric_passed()
        if self.units >= self.rule.live_max_units:
            reason = f"The live test stayed undecided {_DETAIL}."
            return LiveDecision(Status.INCONCLUSIVE, Cause.METRIC, reason)
        return LiveDecision(
            Status.LIVE, Cause.METRIC, f"The live test is undecided so far, {_DETAIL}."
        )

    def _decide_after_metric_passed(self) -> LiveDecision:
        if self.vetoes_graded < min(self.vetoes_owed / 2, _ENOUGH_VETO_CHECKS):
            reason = f"The metric has passed {_DETAIL}; the vetoes are being checked."
            return LiveDecision(Status.LIVE, Cause.GUARDRAIL, reason)
        if self.metric.side_of(0) == "above":
            claim = "better"
        else:
            claim = f"no worse than {100 * self.rule.live_margin:g} points"
        reason = f"Live, the challenger is {claim} {_DETAIL}."
        return LiveDecision(Status.PASSED, Cause.METRIC, reason)

    def decide_holdback(self) -> LiveDecision:
        """Return ROLLED_BACK if the new champion fails more or scores worse, and else PROMOTED."""
        if violation := self.guardrails.first_violation(only_kind="errors"):
            reason = f"Rolled back, since beside the holdback {violation}."
            return LiveDecision(Status.ROLLED_BACK, Cause.GUARDRAIL, reason)
        if self.metric.side_of(-self.rule.live_margin) == "below":
            reason = f"Rolled back, since it is worse than the holdback {_DETAIL}."
            return LiveDecision(Status.ROLLED_BACK, Cause.METRIC, reason)
        return LiveDecision(Status.PROMOTED, Cause.METRIC, reason="")

    def explain(self, reason: str) -> str:
        """Complete a decision's reason with the number of units and the metric's interval."""
        interval = describe_interval(self.metric.interval())
        return reason.replace(_DETAIL, f"over {self.units} rated units ({interval})")

    def evidence(self) -> LiveEvidence:
        """Sum up the comparison for a release's page and the API."""
        return LiveEvidence(
            units=self.units,
            interval=self.metric.interval(),
            champion=self._arm_metrics("champion"),
            challenger=self._arm_metrics("challenger"),
            enrolled=self.enrolled,
            rated=self.rated,
            guardrails=self.guardrails.metrics(),
            calls_per_unit=self.calls / max(self.units_enrolled, 1),
        )

    def _arm_metrics(self, arm: str) -> ArmMetrics:
        return ArmMetrics(units=self.metric.counts[arm], mean=self.metric.mean(arm))
