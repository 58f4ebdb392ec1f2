from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.leaderboard.actions import BoardRequest, start_board
from webapp.leaderboard.models import Leaderboard
from webapp.projects.access import KeyRequest

router = Router(tags=["releases"])


def _describe_board(board: Leaderboard) -> dict[str, Any]:
    return model_to_dict(board, ["id", "state", "error", "asked", "rows"])


@router.post("/leaderboards")
def post_board(request: KeyRequest, body: BoardRequest) -> dict[str, Any]:
    """Measures candidates on the same held-out tasks."""
    key = request.auth
    return _describe_board(start_board(project=key.project, asked=body, actor=key.actor))


@router.get("/leaderboards/{int:pk}")
def get_board(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe_board(get_object_or_404(request.auth.project.leaderboards, pk=pk))
