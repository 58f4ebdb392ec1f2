"""A project's environment."""

from collections.abc import Callable, Sequence
from typing import Any

from learning.environments.environment import Environment
from learning.environments.settings import ToolSetting
from learning.rewards.judge_client import Judge
from learning.types import Prompt, Task
from webapp.core.encryption import decrypt
from webapp.environments.models import settings_of
from webapp.environments.observed_tools import MOST_EPISODE_TRACES, agent_traces
from webapp.projects.models import Project
from webapp.projects.webhooks import signing_secret
from webapp.traces.models import Split, Trace
from webapp.traces.splits import fix_splits


def tool_settings(project: Project) -> dict[str, ToolSetting]:
    rows: Any = project.tools.values(
        "name", "mode", "read_only", "safe", "url", "protocol", "encrypted_key"
    )
    return {
        row.pop("name"): ToolSetting(api_key=decrypt(row.pop("encrypted_key"), "the tool's"), **row)
        for row in rows
    }


def as_lender(trace: Trace) -> Task:
    name = trace.external_id
    return Task(name, Prompt(trace.conversation, 0), trace_id=name, episode=True)


def environment_for(
    project: Project, llm: Callable[[Project], Judge], lenders: Sequence[Task] | None = None
) -> Environment:
    """Without `lenders`, the latest training conversations lend their recordings."""
    settings = settings_of(project)
    tools = tool_settings(project)
    if lenders is None:
        fix_splits(project)
        training = project.traces.filter(split=Split.TRAIN, split_fixed=True)
        lenders = [*map(as_lender, agent_traces(training, MOST_EPISODE_TRACES))][::-1]
    simulates = settings.user == "simulated" or any(it.mode == "simulated" for it in tools.values())
    return Environment(
        settings,
        tools,
        lenders,
        llm(project) if simulates else None,
        signing_secret(project),
        lambda: tool_settings(project),
    )
