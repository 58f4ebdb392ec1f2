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
from webapp.rubrics.judges import judge_setting_of
from webapp.traces.search import require_saved_list
from webapp.training.actions import start_forecast, start_run, with_own_seed
from webapp.training.coverage import explain_coverage
from webapp.training.distillation import recent_models
from webapp.training.forms import RunForm, ScheduleForm
from webapp.training.models import Forecast, Schedule, schedule_of
from webapp.training.notices import notices
from webapp.training.requests import RunRequest, Timetable
from webapp.training.scheduling import set_schedule
from webapp.training.thumbs import thumbs_train

_TOKENS_IN_A_PRICE = 1_000_000


@project_view(Role.ADMIN)
@require_POST
def retrain(request: PageRequest) -> HttpResponse:
    """Start a run with the default settings."""
    project = request.project
    run_request = RunRequest(config=with_own_seed(project, TrainingConfig()))
    run = start_run(project=project, run_request=run_request, actor=request.user.username)
    return redirect("run", project, run.number)


@project_view(Role.ADMIN)
def new_run(request: PageRequest) -> HttpResponse:
    """Show the form of a new run. Its two buttons start the run, or a forecast of it."""
    project = request.project
    actor = request.user.username
    form = RunForm(request.POST) if request.method == "POST" else RunForm.with_filter(request.GET)

    job = None
    if form.is_valid():
        run_request = form.cleaned_data["request"]
        if "seed" not in run_request.config.model_fields_set:
            run_request.config = with_own_seed(project, run_request.config)
        try:
            require_saved_list(project, run_request.filter)
            if "check" in request.POST:
                job = start_forecast(project=project, run_request=run_request, actor=actor)
            else:
                run = start_run(project=project, run_request=run_request, actor=actor)
                return redirect("run", project, run.number)
        except UserError as error:
            form.add_error(None, str(error))

    context = {
        "form": form,
        "job": job,
        "teacher_models": recent_models(project),
        "recommended_models": RECOMMENDED,
    }
    return render(request, "training/new.html", context)


@project_view(Role.ADMIN)
def forecast(request: PageRequest, pk: int) -> HttpResponse:
    """Show a forecast's card, which htmx polls. A POST cancels the forecast first."""
    job = get_object_or_404(request.project.forecasts, pk=pk)
    if request.method == "POST" and job.cancel():
        job.refresh_from_db()

    context = {
        "job": job,
        "summary": job.parsed_summary,
        "notices": notices(job),
        "coverage": explain_coverage(job),
        "thumbs_train": thumbs_train(job.project),
        "judge_cost": _judge_cost(job),
    }
    return render(request, "training/_forecast.html", context)


def _judge_cost(job: Forecast) -> float | None:
    price = judge_setting_of(job.project).price
    estimate = job.parsed_summary.estimate
    if not price or estimate is None:
        return None
    return price * estimate.judge_tokens / _TOKENS_IN_A_PRICE


@project_view(Role.ADMIN)
def schedule(request: PageRequest) -> HttpResponse:
    """Show the schedule's form, and save it."""
    project = request.project
    if request.POST:
        form = ScheduleForm(request.POST)
    else:
        form = ScheduleForm.showing(schedule_of(project).timetable)

    def save(timetable: Timetable) -> Schedule:
        return set_schedule(project=project, timetable=timetable, actor=request.user.username)

    if form.attempt(save):
        messages.success(request, "The schedule is saved.")
        return redirect("runs", project)
    return render(request, "training/schedule.html", {"form": form})
