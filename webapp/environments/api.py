from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router

from learning.environment.settings import EpisodeSettings
from webapp.environments import actions
from webapp.environments.models import Playthrough, Survey, Tool, plays_episodes, settings_of
from webapp.environments.requests import PlayRequest, SurveyRequest, ToolRequest
from webapp.environments.seen import tools_seen
from webapp.projects.access import KeyRequest

router = Router(tags=["environment"])


def _describe(tool: Tool) -> dict[str, Any]:
    return model_to_dict(tool, ["name", "mode", "read_only", "safe", "url", "protocol"])


def _describe_job(job: Survey | Playthrough) -> dict[str, Any]:
    return model_to_dict(job, ["id", "state", "error", "findings"])


@router.get("/environment")
def get_environment(request: KeyRequest) -> dict[str, Any]:
    """Its settings, and the tools in recent traces."""
    tools = [
        _describe(it.setting)
        | {"calls": it.calls, "definition": it.definition, "inferred": it.inferred}
        for it in tools_seen(request.auth.project)
    ]
    project = request.auth.project
    return {
        "settings": settings_of(project).model_dump(),
        "trains_on": "episodes" if plays_episodes(project) else "next_action",
        "tools": tools,
    }


@router.put("/environment")
def put_environment(request: KeyRequest, body: EpisodeSettings) -> dict[str, Any]:
    actions.set_settings(project=request.auth.project, settings=body, actor=request.auth.actor)
    return body.model_dump()


@router.put("/environment/tools")
def put_tool(request: KeyRequest, body: ToolRequest) -> dict[str, Any]:
    """Says how one tool's calls are answered."""
    key = request.auth
    return _describe(actions.set_tool(project=key.project, asked=body, actor=key.actor))


@router.post("/environment/surveys")
def post_survey(request: KeyRequest, body: SurveyRequest | None = None) -> dict[str, Any]:
    """Measures the environment on held-out conversations. It replaces the earlier survey."""
    simulate = bool(body and body.simulate)
    return _describe_job(actions.start_survey(project=request.auth.project, simulate=simulate))


@router.get("/environment/surveys/{int:pk}")
def get_survey(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe_job(get_object_or_404(request.auth.project.surveys, pk=pk))


@router.post("/environment/episodes")
def post_episode(request: KeyRequest, body: PlayRequest | None = None) -> dict[str, Any]:
    """Plays one episode, as the playground does."""
    key, asked = request.auth, body or PlayRequest()
    return _describe_job(
        actions.start_playthrough(project=key.project, asked=asked, actor=key.actor)
    )


@router.get("/environment/episodes/{int:pk}")
def get_episode(request: KeyRequest, pk: int) -> dict[str, Any]:
    return _describe_job(get_object_or_404(request.auth.project.playthroughs, pk=pk))
