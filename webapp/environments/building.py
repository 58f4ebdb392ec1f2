"""Builds a project's environment from its settings, tools and traces."""

from collections.abc import Callable, Sequence
from typing import cast

from learning.environments.environment import Environment
from learning.environments.settings import Mode, Protocol, ToolSetting
from learning.rewards.judge_client import Judge
from learning.types import Prompt, Task
from webapp.core.encryption import decrypt
from webapp.environments.models import episode_settings_of
from webapp.environments.observed_tools import MAX_EPISODE_TRACES, traces_with_tools
from webapp.projects.models import Project
from webapp.projects.webhooks import signing_secret
from webapp.traces.models import Split, Trace
from webapp.traces.splits import fix_splits


def tool_settings(project: Project) -> dict[str, ToolSetting]:
    """Return the setting of each tool that an admin has set up, with its key decrypted."""
    return {
        tool.name: ToolSetting(
            mode=cast(Mode, tool.mode),
            read_only=tool.read_only,
            safe=tool.safe,
            url=tool.url,
            protocol=cast(Protocol, tool.protocol),
            api_key=decrypt(tool.encrypted_key, "the tool's"),
        )
        for tool in project.tools.all()
    }


def as_recorded_task(trace: Trace) -> Task:
    """Return a task that holds the trace's whole conversation, for the results of its calls."""
    return Task(
        id=trace.external_id,
        prompt=Prompt(trace.conversation, 0),
        trace_id=trace.external_id,
        episode=True,
    )


def environment_for(
    project: Project, llm: Callable[[Project], Judge], recorded_tasks: Sequence[Task] | None = None
) -> Environment:
    """Build the project's environment. `llm` is called only if something is simulated.

    Episodes may reuse the results in `recorded_tasks`, by default the latest training traces.
    """
    settings = episode_settings_of(project)
    tools = tool_settings(project)
    if recorded_tasks is None:
        recorded_tasks = _latest_training_tasks(project)

    simulates_a_tool = any(tool.mode == "simulated" for tool in tools.values())
    needs_llm = simulates_a_tool or settings.user == "simulated"
    return Environment(
        settings=settings,
        tools=tools,
        recorded_tasks=recorded_tasks,
        llm=llm(project) if needs_llm else None,
        secret=signing_secret(project),
        current_tools=lambda: tool_settings(project),
    )


def _latest_training_tasks(project: Project) -> list[Task]:
    """Return the oldest first, so that a call's newest result is the one that is reused."""
    fix_splits(project)
    training = project.traces.filter(split=Split.TRAIN, split_fixed=True)
    tasks = [as_recorded_task(trace) for trace in traces_with_tools(training, MAX_EPISODE_TRACES)]
    tasks.reverse()
    return tasks
