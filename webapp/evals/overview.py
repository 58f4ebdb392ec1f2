"""Gathers the online evals' part of the overview page: alerts, pass rates and plots."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from django.http import QueryDict
from django.utils import timezone

from webapp.evals.models import Alert, Evaluation, Round, Rule
from webapp.evals.pass_rates import PassRates, VerdictCounts, pass_rates
from webapp.evals.plots import plots_as_json
from webapp.evals.time_series import count_traces_after, end_of_plots, time_series
from webapp.projects.models import Project

_PERIOD_NAMES = {"1": "Day", "7": "Week", "30": "Month", "365": "Year"}
_DEFAULT_DAYS = "30"
_LARGE_SAMPLE_FACTOR = 10


@dataclass(frozen=True)
class RuleCard:
    """What `evals/_rule.html` shows of one rule."""

    rule: Rule
    rates: PassRates
    traces_query: str
    failures_query: str
    last_round: Round | None
    last_error: Evaluation | None


def quality_context(project: Project, parameters: QueryDict) -> dict[str, Any]:
    """Return the context of `evals/_alerts.html` and `evals/_quality.html`."""
    days = parameters.get("days", "")
    if days not in _PERIOD_NAMES:
        days = _DEFAULT_DAYS
    since, step = _start_and_step(int(days))
    until = end_of_plots()

    rules = list(project.rules.select_related("rubric_version"))
    plotted_rule = _rule_to_plot(rules, parameters.get("rule"))
    has_large_sample = parameters.get("sample") == "large"
    sample_factor = _LARGE_SAMPLE_FACTOR if has_large_sample else 1
    series = time_series(project, plotted_rule, since, step, sample_factor)
    future_traces = count_traces_after(project, until)

    # Where the plot has all of the period's traces, its rule's verdicts need no second count.
    is_all_plotted = not series.has_other_models and not future_traces
    counted = {plotted_rule: series.verdicts} if is_all_plotted else {}
    return {
        "days": days,
        "periods": _PERIOD_NAMES,
        "alerts": Alert.objects.filter(rule__project=project, dismissed=False),
        "cards": [_rule_card(rule, since, counted.get(rule)) for rule in rules],
        "plotted_rule": plotted_rule,
        "series": series,
        "plots": plots_as_json(series.plots),
        "has_large_sample": has_large_sample,
        "future_traces": future_traces,
        "future_query": urlencode({"since": until.isoformat()}),
    }


def _start_and_step(days: int) -> tuple[datetime, timedelta]:
    """Plot one day by the hour and a longer period by the day, from the start of one."""
    start = timezone.now() - timedelta(days=days)
    start = start.replace(minute=0, second=0, microsecond=0)
    if days == 1:
        return start, timedelta(hours=1)
    return start.replace(hour=0), timedelta(days=1)


def _rule_to_plot(rules: list[Rule], requested_pk: str | None) -> Rule | None:
    for rule in rules:
        if str(rule.pk) == requested_pk:
            return rule
    return rules[0] if rules else None


def _rule_card(rule: Rule, since: datetime, counted: VerdictCounts | None) -> RuleCard:
    return RuleCard(
        rule=rule,
        rates=pass_rates(rule, since, counted),
        traces_query=urlencode({"score": rule.score_name, "since": since.isoformat()}),
        failures_query=urlencode({"since": since.isoformat()}),
        last_round=rule.rounds.last(),
        last_error=rule.errors_since(since).order_by("timestamp").last(),
    )
