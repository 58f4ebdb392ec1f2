"""The API's routes for runs, forecasts and the schedule."""

from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.projects.access import KeyRequest
from webapp.rubrics.calibration_warnings import doubtful_terms_as_json
from webapp.traces.search import require_saved_list
from webapp.training import actions, hacks
from webapp.training.coverage import describe_coverage
from webapp.training.models import Forecast, Run, Schedule, schedule_of
from webapp.training.notices import api_notices
from webapp.training.requests import Confirmation, Restart, RunRequest, Timetable
from webapp.training.responses import (
    ForecastDoubtfulTerm,
    ForecastResponse,
    RunDetailResponse,
    RunListResponse,
    RunResponse,
    RunStepResponse,
    ScheduleResponse,
    ScheduleSkip,
    StepGroupsResponse,
    TimetableResponse,
)
from webapp.training.scheduling import count_new_labels, set_schedule

router = Router(tags=["runs"], exclude_unset=True, by_alias=True)

_SKIPS_SHOWN = 20


def get_run_or_404(request: KeyRequest, number: int) -> Run:
    """Return the run with this number in the key's project."""
    return get_object_or_404(request.auth.project.runs, number=number)


def _describe_run(run: Run) -> RunResponse:
    return RunResponse(
        number=run.number,
        state=run.status,
        paused_for=run.paused if run.status == "paused" else None,
        stage=run.stage,
        missed_gate=run.missed_gate,
        step=run.step,
        steps=run.steps,
        error=run.error,
        started_by=run.started_by,
        parent=run.parent.name,
        rubric_version=run.rubric_version.number,
        config=run.config,
        filter=run.filter,
        teacher=run.parsed_teacher,
        own_loop=run.own_loop,
        summary=run.parsed_summary,
        coverage=describe_coverage(run),
        candidate=run.candidate.name if run.candidate else None,
        warm_start=run.warm_start.name if run.warm_start else None,
    )


@router.post("/runs", response=RunResponse)
def post_run(request: KeyRequest, body: RunRequest | None = None) -> RunResponse:
    """Start a run. With no body, it retrains the champion with the default settings."""
    key = request.auth
    run_request = body or RunRequest()
    require_saved_list(key.project, run_request.filter)
    run = actions.start_run(project=key.project, run_request=run_request, actor=key.actor)
    return _describe_run(run)


@router.get("/runs", response=RunListResponse)
def list_runs(request: KeyRequest) -> RunListResponse:
    """List the project's runs, the latest first."""
    runs = request.auth.project.runs.all()
    return RunListResponse(items=[_describe_run(run) for run in runs])


@router.get("/runs/{int:number}", response=RunDetailResponse)
def get_run(request: KeyRequest, number: int) -> RunDetailResponse:
    """Return a run, with each step's metrics, its warnings, and the hack watch's alarm."""
    run = get_run_or_404(request, number)
    history = [
        RunStepResponse(stage=row.stage, step=row.step, metrics=row.metrics)
        for row in run.history.all()
    ]
    return RunDetailResponse(
        **dict(_describe_run(run)),
        history=history,
        notices=api_notices(run),
        alarm=run.parsed_alarm.without_lineage() if run.alarm else None,
    )


@router.get("/runs/{int:number}/steps/{int:step}", response=StepGroupsResponse)
def get_groups(request: KeyRequest, number: int, step: int) -> StepGroupsResponse:
    """Return one GRPO step's rollouts, with their scores and advantages."""
    run = get_run_or_404(request, number)
    row = get_object_or_404(run.groups, step=step)
    return StepGroupsResponse(groups=row.parsed_groups)


@router.post("/runs/{int:number}/cancel", response=RunResponse)
def post_cancel(request: KeyRequest, number: int) -> RunResponse:
    """Cancel a run. It publishes no adapter."""
    run = get_run_or_404(request, number)
    actions.cancel_run(run=run, actor=request.auth.actor)
    run.refresh_from_db()
    return _describe_run(run)


@router.post("/runs/{int:number}/resume", response=RunResponse)
def post_resume(request: KeyRequest, number: int) -> RunResponse:
    """Resume a paused run. This overrules the training window, or the hack watch's symptom."""
    run = get_run_or_404(request, number)
    actions.resume_run(run=run, actor=request.auth.actor)
    run.refresh_from_db()
    return _describe_run(run)


@router.post("/runs/{int:number}/confirm-hack", response=RunResponse)
def post_confirmation(request: KeyRequest, number: int, body: Confirmation) -> RunResponse:
    """Confirm that some suspect replies are hacks. Every later rubric is checked against them."""
    run = get_run_or_404(request, number)
    hacks.confirm_hack(run=run, honest_replies=body.honest, actor=request.auth.actor)
    run.refresh_from_db()
    return _describe_run(run)


@router.post("/runs/{int:number}/restart", response=RunResponse)
def post_restart(request: KeyRequest, number: int, body: Restart | None = None) -> RunResponse:
    """Start a new run with the current rubric, from the last checkpoint before the hack."""
    run = get_run_or_404(request, number)
    config = body.config if body else None
    new_run = hacks.restart_run(run=run, actor=request.auth.actor, config=config)
    return _describe_run(new_run)


def _describe_forecast(forecast: Forecast) -> ForecastResponse:
    doubtful_terms = doubtful_terms_as_json(forecast.project, forecast.rubric_version.rubric)
    return ForecastResponse(
        id=forecast.pk,
        state=forecast.state,
        error=forecast.error,
        config=forecast.config,
        filter=forecast.filter,
        summary=forecast.parsed_summary,
        coverage=describe_coverage(forecast),
        notices=api_notices(forecast),
        doubtful_terms=[ForecastDoubtfulTerm.model_validate(term) for term in doubtful_terms],
    )


@router.post("/forecasts", response=ForecastResponse)
def post_forecast(request: KeyRequest, body: RunRequest | None = None) -> ForecastResponse:
    """Find out what such a run would use and take. This replaces the project's earlier forecast."""
    key = request.auth
    run_request = body or RunRequest()
    require_saved_list(key.project, run_request.filter)
    forecast = actions.start_forecast(project=key.project, run_request=run_request, actor=key.actor)
    return _describe_forecast(forecast)


@router.get("/forecasts/{int:pk}", response=ForecastResponse)
def get_forecast(request: KeyRequest, pk: int) -> ForecastResponse:
    """Return a forecast. Its summary has an estimate once its state is done."""
    forecast = get_object_or_404(request.auth.project.forecasts, pk=pk)
    return _describe_forecast(forecast)


def _describe_schedule(schedule: Schedule) -> ScheduleResponse:
    timetable = schedule.timetable.model_dump(mode="json")
    skips = schedule.project.skips.all()[:_SKIPS_SHOWN]
    return ScheduleResponse(
        timetable=TimetableResponse.model_validate(timetable),
        next_at=schedule.next_at,
        new_labels=count_new_labels(schedule.project),
        skips=[ScheduleSkip(at=skip.at, reason=skip.reason) for skip in skips],
    )


@router.get("/schedule", response=ScheduleResponse)
def get_schedule(request: KeyRequest) -> ScheduleResponse:
    """Return the schedule, with the latest times at which it started no run."""
    schedule = schedule_of(request.auth.project)
    return _describe_schedule(schedule)


@router.put("/schedule", response=ScheduleResponse)
def put_schedule(request: KeyRequest, body: Timetable) -> ScheduleResponse:
    """Replace the schedule."""
    key = request.auth
    schedule = set_schedule(project=key.project, timetable=body, actor=key.actor)
    return _describe_schedule(schedule)
