"""The API's routes for fidelity checks and single episodes."""

from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.core.jobs import State
from webapp.playground import actions
from webapp.playground.findings import EpisodeFindings, FidelityFindings
from webapp.playground.models import FidelityCheck, PlaygroundEpisode
from webapp.playground.requests import FidelityRequest, PlayRequest
from webapp.playground.responses import FidelityCheckResponse, PlaygroundEpisodeResponse
from webapp.projects.access import KeyRequest

router = Router(tags=["environment"], exclude_unset=True, by_alias=True)


def _describe_check(job: FidelityCheck) -> FidelityCheckResponse:
    return FidelityCheckResponse(
        id=job.pk,
        state=State(job.state),
        error=job.error,
        findings=job.report or FidelityFindings(),
    )


def _describe_episode(job: PlaygroundEpisode) -> PlaygroundEpisodeResponse:
    return PlaygroundEpisodeResponse(
        id=job.pk,
        state=State(job.state),
        error=job.error,
        findings=job.report or EpisodeFindings(),
    )


@router.post("/environment/surveys", response=FidelityCheckResponse)
def post_survey(request: KeyRequest, body: FidelityRequest | None = None) -> FidelityCheckResponse:
    """Measure the environment on held-out conversations. This replaces the earlier measurement."""
    simulate = body is not None and body.simulate
    job = actions.start_fidelity_check(project=request.auth.project, simulate=simulate)
    return _describe_check(job)


@router.get("/environment/surveys/{int:pk}", response=FidelityCheckResponse)
def get_survey(request: KeyRequest, pk: int) -> FidelityCheckResponse:
    """Return a measurement's state, and its findings once it is done."""
    job = get_object_or_404(request.auth.project.fidelity_checks, pk=pk)
    return _describe_check(job)


@router.post("/environment/episodes", response=PlaygroundEpisodeResponse)
def post_episode(request: KeyRequest, body: PlayRequest | None = None) -> PlaygroundEpisodeResponse:
    """Run one episode, as the playground does."""
    key = request.auth
    job = actions.start_episode(project=key.project, asked=body or PlayRequest(), actor=key.actor)
    return _describe_episode(job)


@router.get("/environment/episodes/{int:pk}", response=PlaygroundEpisodeResponse)
def get_episode(request: KeyRequest, pk: int) -> PlaygroundEpisodeResponse:
    """Return an episode's state, and its messages and scores once it is done."""
    job = get_object_or_404(request.auth.project.playground_episodes, pk=pk)
    return _describe_episode(job)
