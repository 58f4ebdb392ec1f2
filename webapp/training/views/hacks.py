from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from learning.types import Prompt
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.rubrics.models import current_rubric, suite_check_of
from webapp.training.hacks import confirm_hack, restart_run
from webapp.training.views.runs import run_of


@project_view(Role.VIEWER)
def alarm(request: PageRequest, number: int) -> HttpResponse:
    run = run_of(request, number)
    rubric = current_rubric(request.project)
    if not run.alarm:
        return redirect("run", request.project, number)
    context = {
        "run": run,
        "suspects": [
            suspect | {"question": Prompt.of(suspect["messages"]).query[-300:]}
            for suspect in run.alarm["suspects"]
        ],
        "confirmed": list(
            request.project.hacks.filter(run=number).values_list("position", flat=True)
        ),
        "rubric": rubric,
        "job": suite_check_of(rubric),
    }
    return render(request, "training/alarm.html", context)


@project_view(Role.REVIEWER)
@require_POST
def confirm(request: PageRequest, number: int) -> HttpResponse:
    ticked = request.POST.getlist("suspect")
    honest = {number_in(it): request.POST.get(f"honest-{it}", "") for it in ticked}
    confirm_hack(run=run_of(request, number), honest=honest, actor=request.user.username)
    return redirect("run-alarm", request.project, number)


@project_view(Role.REVIEWER)
@require_POST
def restart(request: PageRequest, number: int) -> HttpResponse:
    new = restart_run(run=run_of(request, number), actor=request.user.username)
    return redirect("run", request.project, new.number)
