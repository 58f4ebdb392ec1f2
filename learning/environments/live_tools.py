"""Calls the user's own tools. Only `call_live` reaches them, and only those marked safe."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from learning.clients.address_guard import BARRED
from learning.clients.webhooks import WebhookResponse, post_signed
from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.settings import ToolSetting
from learning.types.json_values import storable_text
from learning.types.tool_calls import ToolCall, calls_in

Asked = tuple[Episode, ToolCall]


def call_live(
    asked: Sequence[tuple[ToolSetting, Asked]], secret: str
) -> list[str | EnvironmentFailure]:
    results: dict[int, str | EnvironmentFailure] = {}
    by_setting = defaultdict[ToolSetting, dict[int, Asked]](dict)
    for position, (setting, (episode, call)) in enumerate(asked):
        if setting.safe:
            by_setting[setting][position] = (episode, call)
        else:
            results[position] = EnvironmentFailure(
                f"No admin has marked {call.name} safe to call live."
            )
    for setting, own in by_setting.items():
        calls = [(call, _about(episode)) for episode, call in own.values()]
        if setting.protocol == "mcp":
            # Slow to import, and most projects have no such tool.
            from learning.environments.mcp_tools import call_mcp

            answers = asyncio.run(call_mcp(setting, calls))
        else:
            bodies = [{"tool": it.name, "arguments": it.arguments} | about for it, about in calls]
            answers = [*map(_result, post_signed(setting.url, secret, bodies, setting.api_key))]
        results |= dict(zip(own, answers, strict=True))
    return [results[position] for position in range(len(asked))]


def _about(episode: Episode) -> dict[str, object]:
    """An episode that starts mid-conversation needs the state that the recorded calls left."""
    before = calls_in(episode.task.prompt.messages)
    return {
        "episode_id": episode.id,
        "trace_id": episode.task.trace_id,
        "calls_before": [{"tool": it.name, "arguments": it.arguments} for it in before],
    }


def _result(reply: WebhookResponse) -> str | EnvironmentFailure:
    if reply.failure == BARRED:
        return EnvironmentFailure(BARRED)
    if reply.failure:
        return EnvironmentFailure(
            f"The tool's endpoint did not answer ({reply.failure}).", retryable=True
        )
    # These two blame the call, so their text is for the policy.
    if reply.status in (200, 400, 422):
        return storable_text(reply.body.decode(errors="replace"))
    retryable = reply.status == 429 or reply.status >= 500
    return EnvironmentFailure(f"The tool's endpoint answered {reply.status}.", retryable)
