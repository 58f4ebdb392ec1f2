"""The periodic tasks of the online evals."""

from webapp.core.periodic import periodic
from webapp.evals import actions
from webapp.evals.calibration import calibrate_if_changed
from webapp.evals.models import Rule, RuleKind


@periodic
def start_due_rounds() -> None:
    """Start a round for each rule that has traces to score."""
    for rule in Rule.objects.filter(paused=False):
        if rule.backfill_below or actions.unseen_traces(rule).exists():
            actions.start_round(rule=rule)


@periodic
def calibrate_rules() -> None:
    """Keep each rule that reads next messages measured against reviewers' labels."""
    for rule in Rule.objects.filter(kind=RuleKind.NEXT_MESSAGE):
        calibrate_if_changed(rule=rule)
