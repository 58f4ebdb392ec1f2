from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.playground import actions
from webapp.playground.models import FidelityCheck, PlaygroundEpisode
from webapp.playground.requests import FidelityRequest, PlayRequest
from webapp.projects.access import KeyRequest

router = Router(tags=["environment"])


def _describe_job(job: FidelityCheck | PlaygroundEpisode) -> dict[str, Any]:
    return model_to_dict(job, ["id", "state", "error", "findings"])


@router.post("/environment/surveys")
def post_survey(request: KeyRequest, body: FidelityRequest | None = None) -> dict[str, Any]:
    """Measures the environment on held-out conversations. It replaces the earlier survey."""
    simulate = bool(body and body.simulate)
    return _describe_job(
        actions.start_fidelity_check(project=request.auth.project, simulate=simulate)
    )


@router.get("/environment/surveys/{int:pk}")
def get_survey(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe_job(get_object_or_404(request.auth.project.fidelity_checks, pk=pk))


@router.post("/environment/episodes")
def post_episode(request: KeyRequest, body: PlayRequest | None = None) -> dict[str, Any]:
    """Plays one episode, as the playground does."""
    key = request.auth
    asked = body or PlayRequest()
    return _describe_job(actions.start_episode(project=key.project, asked=asked, actor=key.actor))


@router.get("/environment/episodes/{int:pk}")
def get_episode(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe_job(get_object_or_404(request.auth.project.playground_episodes, pk=pk))
