from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Router

from learning.rewards.terms import Rubric
from webapp.projects.access import KeyRequest
from webapp.rubrics.actions import save_rubric
from webapp.rubrics.models import RubricVersion, suite_check_of

router = Router(tags=["rubrics"])


def _describe(version: RubricVersion) -> dict[str, Any]:
    return {"version": version.number, "terms": version.terms, "author": version.author}


@router.get("/rubrics")
def list_rubrics(request: KeyRequest) -> dict[str, Any]:
    """Newest first. The newest is the one in use."""
    return {"items": [_describe(version) for version in request.auth.project.rubric_versions.all()]}


@router.post("/rubrics")
def post_rubric(request: KeyRequest, body: Rubric) -> dict[str, Any]:
    key = request.auth
    return _describe(save_rubric(project=key.project, rubric=body, actor=key.actor))


@router.get("/rubrics/{int:number}")
def get_rubric(request: KeyRequest, number: int) -> dict[str, Any]:
    version = get_object_or_404(request.auth.project.rubric_versions, number=number)
    check = suite_check_of(version)
    suite = check and {"state": check.state, "error": check.error, **check.findings}
    return _describe(version) | {"confirmed_hacks": suite}
