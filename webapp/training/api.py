from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import BaseModel, ConfigDict, Field

from learning.training.config import TrainingConfig
from webapp.projects.access import KeyRequest
from webapp.rubrics.calibration_warnings import doubts
from webapp.traces.search import require_saved_list
from webapp.training import actions, hacks
from webapp.training.coverage import describe_coverage
from webapp.training.models import Forecast, Run, Schedule, schedule_of
from webapp.training.notices import api_notices
from webapp.training.requests import RunRequest, Timetable
from webapp.training.scheduling import new_labels, set_schedule

router = Router(tags=["runs"])


class Confirmation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    honest: dict[int, str] = Field(
        description="By a suspect's position, the reply that should beat it. Empty: its own."
    )


class Restart(BaseModel):
    model_config = ConfigDict(extra="forbid")

    config: TrainingConfig | None = Field(None, description="Unset: the paused run's.")


def _run(request: KeyRequest, number: int) -> Run:
    return get_object_or_404(request.auth.project.runs, number=number)


def _describe(run: Run) -> dict[str, Any]:
    plain = ["number", "stage", "step", "steps", "error", "config", "summary", "teacher"]
    return model_to_dict(run, [*plain, "started_by", "own_loop", "filter"]) | {
        "coverage": describe_coverage(run),
        "state": run.status,
        "paused_for": run.paused if run.status == "paused" else None,
        "rubric_version": run.rubric_version.number,
        "parent": run.parent.name,
        "candidate": run.candidate and run.candidate.name,
        "warm_start": run.warm_start and run.warm_start.name,
    }


@router.post("/runs")
def post_run(request: KeyRequest, body: RunRequest | None = None) -> dict[str, Any]:
    key = request.auth
    asked = body or RunRequest()
    require_saved_list(key.project, asked.filter)
    return _describe(actions.start_run(project=key.project, asked=asked, actor=key.actor))


@router.get("/runs")
def list_runs(request: KeyRequest) -> dict[str, Any]:
    return {"items": [_describe(run) for run in request.auth.project.runs.all()]}


@router.get("/runs/{int:number}")
def get_run(request: KeyRequest, number: int) -> dict[str, Any]:
    run = _run(request, number)
    return _describe(run) | {
        "history": list(run.history.values("stage", "step", "figures")),
        "notices": api_notices(run),
        "alarm": {name: it for name, it in run.alarm.items() if name != "lineage"} or None,
    }


@router.get("/runs/{int:number}/steps/{int:step}")
def get_groups(request: KeyRequest, number: int, step: int) -> dict[str, Any]:
    return {"groups": get_object_or_404(_run(request, number).groups, step=step).groups}


@router.post("/runs/{int:number}/cancel")
def post_cancel(request: KeyRequest, number: int) -> dict[str, Any]:
    actions.cancel_run(run=_run(request, number), actor=request.auth.actor)
    return _describe(_run(request, number))


@router.post("/runs/{int:number}/resume")
def post_resume(request: KeyRequest, number: int) -> dict[str, Any]:
    actions.resume_run(run=_run(request, number), actor=request.auth.actor)
    return _describe(_run(request, number))


@router.post("/runs/{int:number}/confirm-hack")
def post_confirmation(request: KeyRequest, number: int, body: Confirmation) -> dict[str, Any]:
    hacks.confirm_hack(run=_run(request, number), honest=body.honest, actor=request.auth.actor)
    return _describe(_run(request, number))


@router.post("/runs/{int:number}/restart")
def post_restart(request: KeyRequest, number: int, body: Restart | None = None) -> dict[str, Any]:
    run = _run(request, number)
    config = body.config if body else None
    return _describe(hacks.restart_run(run=run, actor=request.auth.actor, config=config))


def _describe_forecast(job: Forecast) -> dict[str, Any]:
    return model_to_dict(job, ["id", "state", "error", "config", "summary", "filter"]) | {
        "coverage": describe_coverage(job),
        "notices": api_notices(job),
        "doubtful_terms": doubts(job.project, job.rubric_version.rubric),
    }


@router.post("/forecasts")
def post_forecast(request: KeyRequest, body: RunRequest | None = None) -> dict[str, Any]:
    """What such a run would use and take. It replaces the project's earlier forecast."""
    key = request.auth
    asked = body or RunRequest()
    require_saved_list(key.project, asked.filter)
    return _describe_forecast(
        actions.start_forecast(project=key.project, asked=asked, actor=key.actor)
    )


@router.get("/forecasts/{int:pk}")
def get_forecast(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe_forecast(get_object_or_404(request.auth.project.forecasts, pk=pk))


def _describe_schedule(schedule: Schedule) -> dict[str, Any]:
    return {
        "timetable": schedule.timetable.model_dump(mode="json"),
        "next_at": schedule.next_at,
        "new_labels": new_labels(schedule.project),
        "skips": list(schedule.project.skips.values("at", "reason")[:20]),
    }


@router.get("/schedule")
def get_schedule(request: KeyRequest) -> dict[str, Any]:
    return _describe_schedule(schedule_of(request.auth.project))


@router.put("/schedule")
def put_schedule(request: KeyRequest, body: Timetable) -> dict[str, Any]:
    key = request.auth
    return _describe_schedule(set_schedule(project=key.project, timetable=body, actor=key.actor))
