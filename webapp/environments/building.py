"""A project's environment, and its candidates as agents in it."""

from collections.abc import Callable, Sequence
from typing import Any

from learning.conversation import Conversation, Task
from learning.environment.episode import Episode
from learning.environment.served_agent import served_agent
from learning.environment.settings import ToolSetting
from learning.environment.world import Environment
from learning.rewards.llm import Judge
from learning.rewards.shortening import as_shown
from webapp.deployments.models import Candidate
from webapp.deployments.serving import Served, greedy_settings
from webapp.environments.episode_tasks import MOST_UNLABELLED
from webapp.environments.models import settings_of
from webapp.environments.seen import agent_traces
from webapp.projects.models import Project
from webapp.projects.sealing import signing_secret, unseal
from webapp.traces.models import Split, Trace
from webapp.traces.splits import fix_splits


def tool_settings(project: Project) -> dict[str, ToolSetting]:
    rows: Any = project.tools.values(
        "name", "mode", "read_only", "safe", "url", "protocol", "sealed_key"
    )
    return {
        row.pop("name"): ToolSetting(api_key=unseal(row.pop("sealed_key"), "the tool's"), **row)
        for row in rows
    }


def as_lender(trace: Trace) -> Task:
    name, tools = trace.external_id, trace.tools
    return Task(name, Conversation([], tools), trace_id=name, recorded=tuple(trace.messages))


def environment_for(
    project: Project, llm: Callable[[Project], Judge], lenders: Sequence[Task] | None = None
) -> Environment:
    """Without `lenders`, the latest training conversations lend their recordings."""
    settings, tools = settings_of(project), tool_settings(project)
    if lenders is None:
        fix_splits(project)
        training = project.traces.filter(split=Split.TRAIN, split_fixed=True)
        lenders = [*map(as_lender, agent_traces(training, MOST_UNLABELLED))][::-1]
    simulates = settings.user == "simulated" or any(it.mode == "simulated" for it in tools.values())
    return Environment(
        settings,
        tools,
        lenders,
        llm(project) if simulates else None,
        signing_secret(project),
        lambda: tool_settings(project),
    )


def play_as(
    candidate: Candidate, environment: Environment, tasks: Sequence[Task]
) -> tuple[list[Episode], dict[Episode, str]]:
    """One greedy episode for each task, and the errors of those in which the candidate failed."""
    turns = [
        as_shown(it) for task in tasks for it in task.recorded or () if it["role"] == "assistant"
    ]
    settings = greedy_settings(candidate, [*map(str, turns), *(it.reference or "" for it in tasks)])
    episodes, errors = [Episode(task) for task in tasks], dict[Episode, str]()
    environment.play(served_agent(Served.of(candidate).chat_all, settings, errors), episodes)
    return episodes, errors
