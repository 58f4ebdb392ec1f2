"""The ways to start a run: the button, the form with its forecast, and the schedule."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from learning.models.recommended import RECOMMENDED
from learning.training.config import TrainingConfig
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.rubrics.judges import setting_of
from webapp.traces.search import require_saved_list
from webapp.training.actions import start_forecast, start_run, with_own_seed
from webapp.training.coverage import funnel_of
from webapp.training.distillation import recent_models
from webapp.training.forms import RunForm, ScheduleForm
from webapp.training.models import schedule_of
from webapp.training.notices import notices
from webapp.training.requests import RunRequest
from webapp.training.scheduling import set_schedule
from webapp.training.thumbs import thumbs_train


@project_view(Role.ADMIN)
@require_POST
def retrain(request: PageRequest) -> HttpResponse:
    project = request.project
    actor = request.user.username
    asked = RunRequest(config=with_own_seed(project, TrainingConfig()))
    return redirect("run", project, start_run(project=project, asked=asked, actor=actor).number)


@project_view(Role.ADMIN)
def new_run(request: PageRequest) -> HttpResponse:
    project = request.project
    actor = request.user.username
    form = RunForm(request.POST) if request.method == "POST" else RunForm.with_filter(request.GET)
    job = None
    if form.is_valid():
        asked = form.cleaned_data["request"]
        if "seed" not in asked.config.model_fields_set:
            asked.config = with_own_seed(project, asked.config)
        try:
            require_saved_list(project, asked.filter)
            if "check" not in request.POST:
                run = start_run(project=project, asked=asked, actor=actor)
                return redirect("run", project, run.number)
            job = start_forecast(project=project, asked=asked, actor=actor)
        except UserError as error:
            form.add_error(None, str(error))
    context = {
        "form": form,
        "job": job,
        "models": recent_models(project),
        "recommended": RECOMMENDED,
    }
    return render(request, "training/new.html", context)


@project_view(Role.ADMIN)
def forecast(request: PageRequest, pk: int) -> HttpResponse:
    """A POST cancels it."""
    job = get_object_or_404(request.project.forecasts, pk=pk)
    if request.method == "POST" and job.cancel():
        job.refresh_from_db()
    price = setting_of(job.project).price
    tokens = job.summary.get("estimate", {}).get("judge_tokens")
    context = {
        "job": job,
        "notices": notices(job),
        "funnel": funnel_of(job),
        "thumbs_train": thumbs_train(job.project),
        "cost": price and tokens and price * tokens / 1e6,
    }
    return render(request, "training/_forecast.html", context)


@project_view(Role.ADMIN)
def schedule(request: PageRequest) -> HttpResponse:
    project = request.project
    form = (
        ScheduleForm(request.POST)
        if request.POST
        else ScheduleForm.showing(schedule_of(project).timetable)
    )
    actor = request.user.username
    if form.attempt(lambda asked: set_schedule(project=project, timetable=asked, actor=actor)):
        messages.success(request, "The schedule is saved.")
        return redirect("runs", project)
    return render(request, "training/schedule.html", {"form": form})
