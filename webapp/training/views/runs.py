"""The pages that show runs, and the buttons on them."""

from statistics import fmean
from urllib.parse import urlencode

from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.deployments.models import champion_of
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.rubrics.models import current_rubric
from webapp.traces.policies import changes_in
from webapp.training import actions
from webapp.training.coverage import funnel_of
from webapp.training.models import Run, Stage, schedule_of
from webapp.training.notices import notices
from webapp.training.plots import plots_of
from webapp.training.scheduling import new_labels
from webapp.training.thumbs import has_unused_thumbs, thumbs_train

_MOST_COMPARED = 8
_TIMED_STEPS = 20


def run_of(request: PageRequest, number: int) -> Run:
    return get_object_or_404(request.project.runs, number=number)


def _chosen(request: PageRequest) -> list[Run]:
    numbers = [number_in(it) for it in request.GET.getlist("run")[:_MOST_COMPARED]]
    return list(request.project.runs.filter(number__in=numbers).order_by("number"))


@project_view(Role.VIEWER)
def run_list(request: PageRequest) -> HttpResponse:
    project = request.project
    context = {
        "runs": project.runs.select_related("parent", "rubric_version").defer("flat", "alarm"),
        "champion": champion_of(project),
        "rubric": current_rubric(project),
        "schedule": schedule_of(project),
        "new_labels": new_labels(project),
        "skips": project.skips.all()[:5],
        "changes": changes_in(project),
        "has_unused_thumbs": has_unused_thumbs(project),
    }
    return render(request, "training/list.html", context)


@project_view(Role.VIEWER)
def run_page(request: PageRequest, number: int) -> HttpResponse:
    run = run_of(request, number)
    rows = list(run.history.filter(step__gt=0))
    steps = [row.figures for row in rows if row.stage == Stage.GRPO]
    times = [row.figures.get("seconds", 0) for row in rows if row.stage == run.stage][
        -_TIMED_STEPS:
    ]
    context = {
        "run": run,
        "release": request.project.releases.filter(challenger=run.candidate_id or 0).first(),
        "notices": notices(run),
        "filter_query": urlencode(run.filter, doseq=True),
        "funnel": funnel_of(run),
        "thumbs_train": thumbs_train(request.project),
        "latest": run.groups.order_by("step").values_list("step", flat=True).last(),
        "seconds_left": times and fmean(times) * (run.steps - run.step),
        "errors": sum(step["errors"] for step in steps),
        "last_error": next((step["last_error"] for step in reversed(steps) if step["errors"]), ""),
        "groups": sum(step["groups"] for step in steps),
        "skipped_groups": sum(step["skipped_groups"] for step in steps),
    }
    return render(request, f"training/run.html{'#status' if request.htmx else ''}", context)


@project_view(Role.VIEWER)
def plots(request: PageRequest) -> HttpResponse:
    return JsonResponse({"plots": plots_of(_chosen(request))})


@project_view(Role.VIEWER)
def compare(request: PageRequest) -> HttpResponse:
    if len(runs := _chosen(request)) < 2:
        raise UserError("Tick at least two runs to compare them.")
    names = sorted({name for run in runs for name in run.config})
    settings = {name: [str(run.config.get(name)) for run in runs] for name in names}
    differences = [(name, values) for name, values in settings.items() if len(set(values)) > 1]
    return render(request, "training/compare.html", {"runs": runs, "differences": differences})


@project_view(Role.VIEWER)
def step_page(request: PageRequest, number: int) -> HttpResponse:
    run = run_of(request, number)
    step = number_in(request.GET.get("step", ""), 1)
    context = {
        "run": run,
        "step": step,
        "found": run.groups.filter(step=step).first(),
        "has_next": run.groups.filter(step=step + 1).exists(),
        "kept": actions.RUNS_WITH_GROUPS,
    }
    return render(request, "training/step.html", context)


@project_view(Role.ADMIN)
@require_POST
def cancel(request: PageRequest, number: int) -> HttpResponse:
    actions.cancel_run(run=run_of(request, number), actor=request.user.username)
    return redirect("run", request.project, number)


@project_view(Role.ADMIN)
@require_POST
def resume(request: PageRequest, number: int) -> HttpResponse:
    actions.resume_run(run=run_of(request, number), actor=request.user.username)
    return redirect("run", request.project, number)
