"""The periodic task of the online evals."""

from webapp.core.periodic import periodic
from webapp.evals import actions
from webapp.evals.models import Rule


@periodic
def start_due_rounds() -> None:
    """Start a round for each rule that has traces to score."""
    for rule in Rule.objects.filter(paused=False):
        if rule.backfill_below or actions.unseen_traces(rule).exists():
            actions.start_round(rule=rule)
