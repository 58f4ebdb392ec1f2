from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import BaseModel, ConfigDict, Field

from learning.training.config import TrainingConfig
from webapp.projects.access import KeyRequest
from webapp.training.actions import cancel_run, start_run
from webapp.training.models import Run

router = Router(tags=["runs"])


class RunRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    config: TrainingConfig = TrainingConfig()
    gate: bool = Field(True, description="Whether the result goes on to the gate by itself.")


def _describe(run: Run) -> dict[str, Any]:
    plain = ["number", "state", "stage", "step", "steps", "error", "config", "summary"]
    return model_to_dict(run, plain) | {
        "rubric_version": run.rubric_version.number,
        "parent": run.parent.name,
        "candidate": run.candidate and run.candidate.name,
        "warm_start": run.warm_start and run.warm_start.name,
    }


@router.post("/runs")
def post_run(request: KeyRequest, body: RunRequest | None = None) -> dict[str, Any]:
    key, body = request.auth, body or RunRequest()
    return _describe(
        start_run(project=key.project, config=body.config, actor=key.actor, for_gate=body.gate)
    )


@router.get("/runs")
def list_runs(request: KeyRequest) -> dict[str, Any]:
    return {"items": [_describe(run) for run in request.auth.project.runs.all()]}


@router.get("/runs/{int:number}")
def get_run(request: KeyRequest, number: int) -> dict[str, Any]:
    run = get_object_or_404(request.auth.project.runs, number=number)
    return _describe(run) | {"history": list(run.history.values("stage", "step", "figures"))}


@router.post("/runs/{int:number}/cancel")
def post_cancel(request: KeyRequest, number: int) -> dict[str, Any]:
    run = get_object_or_404(request.auth.project.runs, number=number)
    cancel_run(run=run, actor=request.auth.actor)
    run.refresh_from_db()
    return _describe(run)
