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

RECENT_TRACES = 500
_MAX_TOOLS = 200
MAX_EPISODE_TRACES = 2000
"""How many of the latest traces give episodes or recorded results, beside the labelled ones."""


@dataclass(frozen=True)
class ObservedTool:
    """A tool's setting, with what recent traces show of it."""

    setting: Tool
    calls: int
    definition: dict[str, Any]
    inferred: bool
    """Whether no recent trace came with its definition."""


def traces_with_tools(traces: QuerySet[Trace], latest: int) -> Iterator[Trace]:
    """Return those of the `latest` complete traces that use tools, the newest first."""
    recent = traces.filter(incomplete=False).order_by("-pk")[:latest]
    return (trace for trace in recent.iterator(chunk_size=100) if uses_tools(trace.conversation))


def observed_tools(project: Project) -> list[ObservedTool]:
    """Return the tools of recent traces, the most called first, and all that an admin set up."""
    sent_definitions: dict[str, dict[str, Any]] = {}
    calls = []
    for trace in traces_with_tools(project.traces.all(), RECENT_TRACES):
        # The newest trace comes first, and its definitions win.
        sent_definitions = _definitions_by_name(trace.tools) | sent_definitions
        calls += calls_in(trace.messages)
    definitions = _definitions_by_name(inferred_tools(calls)) | sent_definitions

    call_counts = Counter(call.name for call in calls)
    stored_tools = {tool.name: tool for tool in project.tools.all()}
    names = sorted({*definitions, *stored_tools}, key=lambda name: (-call_counts[name], name))
    return [
        ObservedTool(
            setting=stored_tools.get(name) or Tool(name=name),
            calls=call_counts[name],
            definition=definitions.get(name, {}),
            inferred=name not in sent_definitions,
        )
        for position, name in enumerate(names)
        if position < _MAX_TOOLS or name in stored_tools
    ]


def _definitions_by_name(tools: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {function["name"]: function for function in functions_in(tools)}
