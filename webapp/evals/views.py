"""The forms that create and change online evals, and the list of what a rule has failed."""

from urllib.parse import urlencode

from django.db.models import Prefetch
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from webapp.core.errors import Conflict
from webapp.evals import actions
from webapp.evals.forms import RuleForm
from webapp.evals.models import Alert, Rule
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.rubrics.judges import has_own_judge
from webapp.traces import search
from webapp.traces.filters import read_filter
from webapp.traces.models import Label, Source, Verdict

_PAGE_SIZE = 50


@project_view(Role.VIEWER)
def failures(request: PageRequest, pk: int) -> HttpResponse:
    """List the traces that a rule has failed, each with the rule's reasons."""
    project = request.project
    rule = get_object_or_404(project.rules, pk=pk)
    since = read_filter({"since": request.GET.getlist("since")}).since
    trace_filter = rule.failures_filter(since)
    cursor = request.GET.get("cursor", "")
    pks, next_cursor = search.page_of(project, trace_filter, cursor=cursor, limit=_PAGE_SIZE)

    traces = project.traces.filter(pk__in=pks).defer("messages", "tools", "metadata")
    flags = Label.objects.filter(source=Source.JUDGE, author=rule.author, verdict=Verdict.BAD)
    context = {
        "rule": rule,
        "since": since,
        "traces": traces.order_by("-pk").prefetch_related(Prefetch("labels", flags, "flags")),
        "next_cursor": next_cursor,
        "traces_query": urlencode(trace_filter.given()),
        # A reviewer's own verdict may still be asked for, and it is what measures the judge.
        "shows_reasons": request.can_admin or not request.can_review,
    }
    return render(request, "evals/failures.html", context)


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
    context = {"form": form, "conditions": conditions, "has_judge": has_own_judge(request.project)}
    return render(request, "evals/new_rule.html", context)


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
    actions.dismiss_alert(alert=alert)
    return redirect("overview", request.project)
