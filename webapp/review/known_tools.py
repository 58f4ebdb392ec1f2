"""The tools that a corrected call may use."""

import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from django.core.cache import cache

from learning.types import Conversation, text_of
from learning.types.tool_calls import functions_in
from webapp.projects.models import Project
from webapp.review.tool_forms import Tools, merge_tools, tools_in
from webapp.traces.models import Trace

_TRACES_READ = 300
_CHARACTERS_READ = 20_000_000
_MAX_TOOLS = 200
_CACHE_SECONDS = 600


@dataclass
class _Catalogue:
    """The tools of a project's recent traces, up to the latest change that has been read."""

    tools: Tools = field(default_factory=dict)
    read_until: datetime = datetime.min.replace(tzinfo=UTC)


def tools_for(trace: Trace) -> Tools:
    """Return the tools that the agent had in this conversation.

    A trace without definitions shows only the tools that were called, and the right one may not be
    among them. So it also gets those of the project's recent traces.
    """
    own = tools_in(trace.conversation)
    if functions_in(trace.tools):
        return own
    return merge_tools(own, _recent_tools(trace.project))


def _recent_tools(project: Project) -> Tools:
    # Each period starts afresh, so that the tools of deleted traces are forgotten.
    period = int(time.time() // _CACHE_SECONDS)
    key = f"tools:{project.pk}:{project.created_at.timestamp()}:{period}"
    catalogue: _Catalogue = cache.get(key) or _Catalogue()

    changed = project.traces.filter(changed_at__gt=catalogue.read_until).order_by("-changed_at")
    found: Tools = {}
    characters = 0
    for trace in changed[:_TRACES_READ].iterator(chunk_size=10):
        catalogue.read_until = max(catalogue.read_until, trace.changed_at)
        found = merge_tools(found, _with_optional_arguments(trace.conversation))
        characters += sum(len(text_of(message)) for message in trace.messages)
        if characters > _CHARACTERS_READ or len(found) > _MAX_TOOLS:
            break

    tools = merge_tools(found, catalogue.tools)
    catalogue.tools = {name: tools[name] for name in sorted(list(tools)[:_MAX_TOOLS])}
    cache.set(key, catalogue, _CACHE_SECONDS)
    return catalogue.tools


def _with_optional_arguments(conversation: Conversation) -> Tools:
    """Return its tools without the rules of their schemas, which may hold for it alone."""
    return {
        name: [replace(argument, required=False, options=()) for argument in arguments]
        for name, arguments in tools_in(conversation).items()
    }
