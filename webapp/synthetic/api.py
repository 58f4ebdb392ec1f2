from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.projects.access import KeyRequest, number_in
from webapp.prompts.api import describe_job
from webapp.synthetic import actions, requests
from webapp.synthetic.models import SyntheticTask

router = Router(tags=["challengers"])

_PAGE = 200


def _describe_task(task: SyntheticTask) -> dict[str, Any]:
    return model_to_dict(task, exclude=["project"]) | {"synthetic": True}


@router.post("/writings")
def post_writing(request: KeyRequest, body: requests.GenerationRequest) -> dict[str, Any]:
    """Has synthetic tasks written."""
    key = request.auth
    return describe_job(actions.start_generation(project=key.project, asked=body, actor=key.actor))


@router.get("/writings/{int:pk}")
def get_writing(request: KeyRequest, pk: int) -> dict[str, Any]:
    return describe_job(get_object_or_404(request.auth.project.generationjobs, pk=pk))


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
