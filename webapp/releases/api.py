from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import BaseModel

from learning.rewards.terms import Text
from webapp.projects.access import KeyRequest
from webapp.releases import actions
from webapp.releases.models import Release

router = Router(tags=["releases"])


class ReleaseRequest(BaseModel):
    challenger: Text


def _describe(release: Release) -> dict[str, Any]:
    return model_to_dict(release, ["number", "status", "reason", "offline", "live"]) | {
        "champion": release.champion.name,
        "challenger": release.challenger.name,
        "rule": release.stored_rule | {"sentence": release.rule.sentence()},
    }


def _release(request: KeyRequest, number: int) -> Release:
    return get_object_or_404(request.auth.project.releases, number=number)


@router.get("/releases")
def list_releases(request: KeyRequest) -> dict[str, Any]:
    return {"items": [_describe(release) for release in request.auth.project.releases.all()]}


@router.post("/releases")
def post_release(request: KeyRequest, body: ReleaseRequest) -> dict[str, Any]:
    """Sends a candidate to the gate."""
    challenger = get_object_or_404(request.auth.project.candidates, name=body.challenger)
    return _describe(actions.open_release(challenger=challenger, actor=request.auth.actor))


@router.get("/releases/{int:number}")
def get_release(request: KeyRequest, number: int) -> dict[str, Any]:
    return _describe(_release(request, number))


@router.post("/releases/{int:number}/check")
def post_check(request: KeyRequest, number: int) -> dict[str, Any]:
    """Reads the live evidence now, as the scheduler does every few seconds."""
    release = _release(request, number)
    actions.check_live(release=release)
    return _describe(release)


@router.post("/releases/{int:number}/promote")
def post_promote(request: KeyRequest, number: int) -> dict[str, Any]:
    """Approves a release that has passed the gate."""
    release = _release(request, number)
    actions.promote(release=release, actor=request.auth.actor)
    return _describe(release)


@router.post("/releases/{int:number}/stop")
def post_stop(request: KeyRequest, number: int) -> dict[str, Any]:
    release = _release(request, number)
    actions.stop_release(release=release, actor=request.auth.actor)
    return _describe(release)
