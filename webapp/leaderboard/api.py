"""The API's routes for leaderboards."""

from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.leaderboard.actions import start_leaderboard
from webapp.leaderboard.models import Leaderboard
from webapp.leaderboard.records import LeaderboardRequest
from webapp.leaderboard.responses import LeaderboardResponse
from webapp.projects.access import KeyRequest

router = Router(tags=["releases"], exclude_unset=True, by_alias=True)


def _response(leaderboard: Leaderboard) -> LeaderboardResponse:
    return LeaderboardResponse(
        id=leaderboard.pk,
        state=leaderboard.state,
        error=leaderboard.error,
        request=leaderboard.request,
        rows=leaderboard.results,
    )


@router.post("/leaderboards", response=LeaderboardResponse)
def post_board(request: KeyRequest, body: LeaderboardRequest) -> LeaderboardResponse:
    """Start to measure candidates on the same held-out tasks."""
    key = request.auth
    leaderboard = start_leaderboard(project=key.project, request=body, actor=key.actor)
    return _response(leaderboard)


@router.get("/leaderboards/{int:pk}", response=LeaderboardResponse)
def get_board(request: KeyRequest, pk: int) -> LeaderboardResponse:
    """Get a leaderboard, with the candidates that have been measured so far."""
    leaderboard = get_object_or_404(request.auth.project.leaderboards, pk=pk)
    return _response(leaderboard)


@router.post("/leaderboards/{int:pk}/cancel", response=LeaderboardResponse)
def post_board_cancel(request: KeyRequest, pk: int) -> LeaderboardResponse:
    """Cancel a leaderboard, unless it has ended."""
    get_object_or_404(request.auth.project.leaderboards, pk=pk).cancel()
    return get_board(request, pk)
