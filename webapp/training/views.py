from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.training.config import TrainingConfig
from webapp.deployments.models import champion_of
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.rubrics.models import current_rubric
from webapp.training.actions import cancel_run, start_run
from webapp.training.curve import curve_json
from webapp.training.models import Stage


@project_view(Role.VIEWER)
def run_list(request: PageRequest) -> HttpResponse:
    context = {
        "runs": request.project.runs.select_related("parent", "candidate", "rubric_version"),
        "champion": champion_of(request.project),
        "rubric": current_rubric(request.project),
    }
    return render(request, "training/list.html", context)


@project_view(Role.ADMIN)
@require_POST
def retrain(request: PageRequest) -> HttpResponse:
    # A seed of its own, so that a second run draws other tasks than the first.
    config = TrainingConfig(seed=request.project.runs.count())
    run = start_run(project=request.project, config=config, actor=request.user.username)
    return redirect("run", request.project, run.number)


@project_view(Role.VIEWER)
def run_page(request: PageRequest, number: int) -> HttpResponse:
    run = get_object_or_404(request.project.runs, number=number)
    steps = [row.figures for row in run.history.filter(stage=Stage.GRPO, step__gt=0)]
    context = {
        "run": run,
        "release": request.project.releases.filter(challenger=run.candidate_id or 0).first(),
        "terms": steps[-1]["terms"] if steps else {},
        "errors": sum(step["errors"] for step in steps),
        "last_error": next((step["last_error"] for step in reversed(steps) if step["errors"]), ""),
        "groups": sum(step["groups"] for step in steps),
        "skipped_groups": sum(step["skipped_groups"] for step in steps),
    }
    return render(request, f"training/run.html{'#status' if request.htmx else ''}", context)


@project_view(Role.VIEWER)
def curve(request: PageRequest, number: int) -> HttpResponse:
    run = get_object_or_404(request.project.runs, number=number)
    return HttpResponse(curve_json(run), content_type="application/json")


@project_view(Role.ADMIN)
@require_POST
def cancel(request: PageRequest, number: int) -> HttpResponse:
    run = get_object_or_404(request.project.runs, number=number)
    cancel_run(run=run, actor=request.user.username)
    return redirect("run", request.project, number)
