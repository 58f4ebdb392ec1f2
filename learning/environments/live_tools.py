"""Calls the user's own tools. Only `call_live` reaches them, and only those marked safe."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from learning.clients.address_guard import PRIVATE_ADDRESS_MESSAGE
from learning.clients.webhooks import WebhookResponse, post_signed
from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.settings import ToolSetting
from learning.types.json_values import storable_text
from learning.types.tool_calls import ToolCall, calls_in

EpisodeCall = tuple[Episode, ToolCall]
"""A tool call, with the episode in which the policy made it."""

# A 400 or a 422 blames the call, so its text is a result for the policy to read.
_RESULT_STATUSES = (200, 400, 422)


def call_live(
    calls: Sequence[tuple[ToolSetting, EpisodeCall]], secret: str
) -> list[str | EnvironmentFailure]:
    """Return each call's result or failure, in order. `secret` signs the requests to webhooks."""
    results: dict[int, str | EnvironmentFailure] = {}
    batches: dict[ToolSetting, dict[int, EpisodeCall]] = defaultdict(dict)
    for position, (setting, (episode, call)) in enumerate(calls):
        if setting.safe:
            batches[setting][position] = (episode, call)
        else:
            reason = f"No admin has marked {call.name} safe to call live."
            results[position] = EnvironmentFailure(reason)

    for setting, batch in batches.items():
        batch_results = _call_endpoint(setting, list(batch.values()), secret)
        results.update(zip(batch, batch_results, strict=True))
    return [results[position] for position in range(len(calls))]


def _call_endpoint(
    setting: ToolSetting, calls: Sequence[EpisodeCall], secret: str
) -> list[str | EnvironmentFailure]:
    with_context = [(call, _episode_context(episode)) for episode, call in calls]
    if setting.protocol == "mcp":
        # The SDK is slow to import, and most projects have no such tool.
        from learning.environments.mcp_tools import call_mcp

        return asyncio.run(call_mcp(setting, with_context))

    payloads = [_call_as_json(call) | context for call, context in with_context]
    responses = post_signed(setting.url, secret, payloads, setting.api_key)
    return [_read_result(response) for response in responses]


def _episode_context(episode: Episode) -> dict[str, object]:
    """Return what a tool is told about the episode that calls it.

    An episode that starts mid-conversation needs the state that the recorded calls left.
    """
    earlier_calls = calls_in(episode.task.prompt.messages)
    return {
        "episode_id": episode.id,
        "trace_id": episode.task.trace_id,
        "calls_before": [_call_as_json(call) for call in earlier_calls],
    }


def _call_as_json(call: ToolCall) -> dict[str, object]:
    return {"tool": call.name, "arguments": call.arguments}


def _read_result(response: WebhookResponse) -> str | EnvironmentFailure:
    if response.failure == PRIVATE_ADDRESS_MESSAGE:
        return EnvironmentFailure(PRIVATE_ADDRESS_MESSAGE)
    if response.failure:
        reason = f"The tool's endpoint did not answer ({response.failure})."
        return EnvironmentFailure(reason, retryable=True)
    if response.status in _RESULT_STATUSES:
        return storable_text(response.body.decode(errors="replace"))

    reason = f"The tool's endpoint answered {response.status}."
    retryable = response.status == 429 or response.status >= 500
    return EnvironmentFailure(reason, retryable=retryable)
