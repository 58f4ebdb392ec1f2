"""The overview page, and the forms that create and change online evals."""

from datetime import datetime, timedelta
from urllib.parse import urlencode

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from webapp.core.errors import Conflict
from webapp.evals import actions
from webapp.evals.forms import RuleForm
from webapp.evals.models import Alert, Rule
from webapp.evals.pass_rates import pass_rates
from webapp.evals.plots import plots_as_json
from webapp.evals.time_series import MAX_TRACES, count_traces_after, end_of_plots, time_series
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.traces.filters import read_filter

_PERIOD_NAMES = {"1": "Day", "7": "Week", "30": "Month", "365": "Year"}
_DEFAULT_DAYS = "30"


@project_view(Role.VIEWER)
def overview(request: PageRequest) -> HttpResponse:
    """Show each rule's pass rate, and the plots of a period."""
    project = request.project
    if not project.traces.exists():
        return redirect("traces", project)

    days = request.GET.get("days", "")
    if days not in _PERIOD_NAMES:
        days = _DEFAULT_DAYS
    since, step = _start_and_step(int(days))
    rules = list(project.rules.all())
    plotted_rule = _rule_to_plot(rules, request.GET.get("rule"))
    until = end_of_plots()

    context = {
        "days": days,
        "periods": _PERIOD_NAMES,
        "alerts": Alert.objects.filter(rule__project=project, dismissed=False),
        "cards": [_rule_card(rule, since) for rule in rules],
        "plotted_rule": plotted_rule,
        "plots": plots_as_json(time_series(project, plotted_rule, since, step)),
        "max_traces": MAX_TRACES,
        "future_traces": count_traces_after(project, until),
        "future_query": urlencode({"since": until.isoformat()}),
    }
    return render(request, "evals/overview.html", context)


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


def _rule_card(rule: Rule, since: datetime) -> dict[str, object]:
    """Return the context of `evals/_rule.html`."""
    failures = rule.evaluations.filter(timestamp__gte=since).exclude(error="")
    return {
        "rule": rule,
        "rates": pass_rates(rule, since),
        "traces_query": urlencode({"score": rule.score_name, "since": since.isoformat()}),
        "last_round": rule.rounds.last(),
        "last_failure": failures.last(),
    }


@project_view(Role.ADMIN)
def new_rule(request: PageRequest) -> HttpResponse:
    """Create a rule for the traces that match the filter in the page's address."""
    conditions = read_filter(dict(request.GET.lists())).given()
    rule = Rule(project=request.project, filter=conditions)
    form = RuleForm(request.POST or None, instance=rule)
    if form.is_valid():
        try:
            actions.create_rule(rule=rule, actor=request.user.username)
        except Conflict as error:
            form.add_error("name", str(error))
        else:
            if "backfill" in request.POST:
                actions.start_backfill(rule=rule, actor=request.user.username)
            return redirect("overview", request.project)
    return render(request, "evals/new_rule.html", {"form": form, "conditions": conditions})


@project_view(Role.ADMIN)
@require_POST
def change_rule(request: PageRequest, pk: int) -> HttpResponse:
    """Pause a rule, resume it, or start its back-fill."""
    rule = get_object_or_404(request.project.rules, pk=pk)
    action = request.POST.get("action")
    if action == "backfill":
        actions.start_backfill(rule=rule, actor=request.user.username)
    else:
        actions.set_paused(rule=rule, paused=action == "pause", actor=request.user.username)
    return redirect("overview", request.project)


@project_view(Role.REVIEWER)
@require_POST
def dismiss(request: PageRequest, pk: int) -> HttpResponse:
    alert = get_object_or_404(Alert, rule__project=request.project, pk=pk)
    Alert.objects.filter(pk=alert.pk).update(dismissed=True)
    return redirect("overview", request.project)
