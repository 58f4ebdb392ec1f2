from datetime import timedelta

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from webapp.core.errors import Conflict
from webapp.evals import actions, pass_rates
from webapp.evals.forms import RuleForm
from webapp.evals.models import Alert, Rule
from webapp.evals.plots import plots_as_json
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.rubrics.calibration_warnings import doubts
from webapp.traces.filters import read_filter

_PERIODS = {"1": "Day", "7": "Week", "30": "Month", "365": "Year"}


@project_view(Role.VIEWER)
def overview(request: PageRequest) -> HttpResponse:
    project = request.project
    days = request.GET.get("days", "")
    if not project.traces.exists():
        return redirect("traces", project)
    days = days if days in _PERIODS else "30"
    step = timedelta(hours=1) if days == "1" else timedelta(days=1)
    since = (timezone.now() - timedelta(days=int(days))).replace(minute=0, second=0, microsecond=0)
    since = since if days == "1" else since.replace(hour=0)
    rules = list(project.rules.all())
    plotted = next(
        (rule for rule in rules if str(rule.pk) == request.GET.get("rule")), next(iter(rules), None)
    )
    context = {
        "days": days,
        "periods": _PERIODS,
        "since": since,
        "plotted": plotted,
        "most": pass_rates.MOST_TRACES,
        "alerts": Alert.objects.filter(rule__project=project, dismissed=False),
        "plots": plots_as_json(pass_rates.series(project, plotted, since, step)),
        "rules": [
            {
                "rule": rule,
                "round": rule.rounds.last(),
                "doubts": doubts(project, rule.rubric_version.rubric),
            }
            | pass_rates.pass_rates(rule, since)
            | {"failure": rule.evaluations.filter(timestamp__gte=since).exclude(error="").last()}
            for rule in rules
        ],
    }
    return render(request, "evals/overview.html", context)


@project_view(Role.ADMIN)
def new_rule(request: PageRequest) -> HttpResponse:
    wanted = read_filter(dict(request.GET.lists())).given()
    form = RuleForm(request.POST or None, instance=Rule(project=request.project, filter=wanted))
    if form.is_valid():
        try:
            rule = actions.create_rule(rule=form.instance, actor=request.user.username)
        except Conflict as error:
            form.add_error("name", str(error))
        else:
            if "backfill" in request.POST:
                actions.start_backfill(rule=rule, actor=request.user.username)
            return redirect("overview", request.project)
    return render(request, "evals/new_rule.html", {"form": form, "conditions": wanted})


@project_view(Role.ADMIN)
@require_POST
def change_rule(request: PageRequest, pk: int) -> HttpResponse:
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
