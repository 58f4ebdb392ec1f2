from typing import Any

from django.forms import model_to_dict
from ninja import Router

from learning.environments.settings import EpisodeSettings
from webapp.environments import actions
from webapp.environments.models import Tool, plays_episodes, settings_of
from webapp.environments.observed_tools import tools_seen
from webapp.environments.requests import ToolRequest
from webapp.projects.access import KeyRequest

router = Router(tags=["environment"])


def _describe(tool: Tool) -> dict[str, Any]:
    return model_to_dict(tool, ["name", "mode", "read_only", "safe", "url", "protocol"])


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
