from webapp.core.periodic import periodic
from webapp.evals import actions
from webapp.evals.models import Rule


@periodic
def start_due_rounds() -> None:
    for rule in Rule.objects.filter(paused=False):
        if rule.backfill_below or actions.unseen(rule).exists():
            actions.start_round(rule=rule)
