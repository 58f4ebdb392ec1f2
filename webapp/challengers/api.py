from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.challengers import actions, requests
from webapp.challengers.models import Optimisation, Study, SyntheticTask
from webapp.deployments.api import describe_candidate
from webapp.projects.access import KeyRequest, number_in

router = Router(tags=["challengers"])
_PAGE = 200


def _describe(job: Study) -> dict[str, Any]:
    own = model_to_dict(job, ["id", "state", "error", "findings", "budget", "spent"])
    if isinstance(job, Optimisation):
        own["result"] = job.result and job.result.name
    return own | {"candidate": job.candidate.name}


def _describe_task(task: SyntheticTask) -> dict[str, Any]:
    return model_to_dict(task, exclude=["project"]) | {"synthetic": True}


@router.post("/variants")
def post_variant(request: KeyRequest, body: requests.VariantRequest) -> dict[str, Any]:
    """Adds a candidate with another prompt or base model, or that picks among several samples."""
    key = request.auth
    return describe_candidate(actions.add_variant(project=key.project, asked=body, actor=key.actor))


@router.post("/prompt-trials")
def post_trial(request: KeyRequest, body: requests.TrialRequest) -> dict[str, Any]:
    key = request.auth
    return _describe(actions.start_trial(project=key.project, asked=body, actor=key.actor))


@router.get("/prompt-trials/{int:pk}")
def get_prompt_trial(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe(get_object_or_404(request.auth.project.prompttrials, pk=pk))


@router.post("/optimisations")
def post_optimisation(request: KeyRequest, body: requests.OptimisationRequest) -> dict[str, Any]:
    """Searches for a better system prompt. `result` names its candidate, if one is found."""
    key = request.auth
    return _describe(actions.start_optimisation(project=key.project, asked=body, actor=key.actor))


@router.get("/optimisations/{int:pk}")
def get_optimisation(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe(get_object_or_404(request.auth.project.optimisations, pk=pk))


@router.post("/writings")
def post_writing(request: KeyRequest, body: requests.WritingRequest) -> dict[str, Any]:
    """Has synthetic tasks written."""
    key = request.auth
    return _describe(actions.start_writing(project=key.project, asked=body, actor=key.actor))


@router.get("/writings/{int:pk}")
def get_writing(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe(get_object_or_404(request.auth.project.writings, pk=pk))


@router.get("/synthetic-tasks")
def list_synthetic_tasks(request: KeyRequest, cursor: str = "") -> dict[str, Any]:
    tasks = request.auth.project.synthetic_tasks.filter(pk__gt=number_in(cursor)).order_by("pk")
    page = list(tasks[:_PAGE])
    after = str(page[-1].pk) if len(page) == _PAGE else None
    return {"items": [*map(_describe_task, page)], "next_cursor": after}


@router.put("/synthetic-tasks/{int:pk}")
def put_review(request: KeyRequest, pk: int, body: requests.ReviewRequest) -> dict[str, Any]:
    task = get_object_or_404(request.auth.project.synthetic_tasks, pk=pk)
    actions.review_task(task=task, asked=body, actor=request.auth.actor)
    return _describe_task(task)
