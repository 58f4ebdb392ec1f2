"""The API's routes for the environment's settings and tools."""

from ninja import Router

from learning.environments.settings import EpisodeSettings
from webapp.environments import actions
from webapp.environments.models import episode_settings_of, trains_on_episodes
from webapp.environments.observed_tools import ObservedTool, observed_tools
from webapp.environments.requests import ToolRequest
from webapp.environments.responses import EnvironmentResponse, ObservedToolResponse, ToolResponse
from webapp.projects.access import KeyRequest

# Without exclude_unset, since a setting that has its default is served too.
router = Router(tags=["environment"], by_alias=True)


def _describe_observed(tool: ObservedTool) -> ObservedToolResponse:
    setting = ToolResponse.model_validate(tool.setting, from_attributes=True)
    return ObservedToolResponse(
        **setting.as_json(),
        calls=tool.calls,
        definition=tool.definition,
        inferred=tool.inferred,
    )


@router.get("/environment", response=EnvironmentResponse)
def get_environment(request: KeyRequest) -> EnvironmentResponse:
    """Return the environment's settings, and the tools in recent traces."""
    project = request.auth.project
    return EnvironmentResponse(
        settings=episode_settings_of(project),
        trains_on="episodes" if trains_on_episodes(project) else "next_action",
        tools=[_describe_observed(tool) for tool in observed_tools(project)],
    )


@router.put("/environment", response=EpisodeSettings)
def put_environment(request: KeyRequest, body: EpisodeSettings) -> EpisodeSettings:
    """Replace the environment's settings."""
    key = request.auth
    actions.set_settings(project=key.project, settings=body, actor=key.actor)
    return body


@router.put("/environment/tools", response=ToolResponse)
def put_tool(request: KeyRequest, body: ToolRequest) -> ToolResponse:
    """Set how one tool's calls are answered."""
    key = request.auth
    tool = actions.set_tool(project=key.project, asked=body, actor=key.actor)
    return ToolResponse.model_validate(tool, from_attributes=True)
