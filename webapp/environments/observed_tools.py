"""The tools that a project's recent traces show."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from learning.environments.tool_schemas import inferred_tools
from learning.types.tool_calls import calls_in, functions_in, uses_tools
from webapp.environments.models import Tool
from webapp.projects.models import Project
from webapp.traces.models import Trace

RECENT = 500
_MOST_TOOLS = 200
MOST_EPISODE_TRACES = 2000
"""The latest traces that are played as episodes or lend recordings, beside the labelled ones."""


@dataclass(frozen=True)
class SeenTool:
    setting: Tool
    calls: int
    definition: dict[str, Any]
    inferred: bool


def agent_traces(traces: QuerySet[Trace], latest: int) -> Iterator[Trace]:
    """Those with tools among the `latest`, newest first."""
    recent = traces.filter(incomplete=False).order_by("-pk")[:latest]
    return (trace for trace in recent.iterator(100) if uses_tools(trace.conversation))


def tools_seen(project: Project) -> list[SeenTool]:
    """The most called first, with those that only an admin has named."""
    sent = dict[str, dict[str, Any]]()
    calls = []
    for trace in agent_traces(project.traces.all(), RECENT):
        sent = {function["name"]: function for function in functions_in(trace.tools)} | sent
        calls += calls_in(trace.messages)
    inferred = {function["name"]: function for function in functions_in(inferred_tools(calls))}
    counts = Counter(call.name for call in calls)
    stored = {tool.name: tool for tool in project.tools.all()}
    names = sorted({*sent, *inferred, *stored}, key=lambda name: (-counts[name], name))
    return [
        SeenTool(
            stored.get(name) or Tool(name=name),
            counts[name],
            sent.get(name) or inferred.get(name, {}),
            name not in sent,
        )
        for position, name in enumerate(names)
        if position < _MOST_TOOLS or name in stored
    ]
