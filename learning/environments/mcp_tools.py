"""Calls tools on the user's MCP server, over streamable HTTP.

The MCP SDK takes only an httpx2 client, so this is the one place that uses that library.
"""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import (
    INVALID_PARAMS,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from learning.clients.address_guard import PRIVATE_ADDRESS_MESSAGE, resolve_allowed, was_blocked
from learning.clients.proxies import proxy_for
from learning.environments.episode import EnvironmentFailure
from learning.environments.settings import ToolSetting
from learning.types.json_values import as_text, storable_text
from learning.types.tool_calls import ToolCall

_CONCURRENCY = 8
_TIMEOUT_SECONDS = 30
_MAX_QUOTED_CHARACTERS = 200
_TEXT_MEDIA_TYPE = re.compile(r"text/|application/([\w.-]+[+-])?(json|ndjson|xml|yaml)\b")


class _PinnedTransport(httpx2.AsyncHTTPTransport):
    """Connects to the address that the guard has allowed, wherever the name points by then."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=self._address),
            headers=request.headers,
            stream=request.stream,
            # The certificate is still checked against the name.
            extensions={**request.extensions, "sni_hostname": request.url.host},
        )
        return await super().handle_async_request(pinned)


async def call_mcp(
    setting: ToolSetting, calls: Sequence[tuple[ToolCall, dict[str, object]]]
) -> list[str | EnvironmentFailure]:
    """Return each call's result or failure, in order. Each comes with its episode's context."""
    slots = asyncio.Semaphore(_CONCURRENCY)
    try:
        async with _connect(setting) as client:
            pending = [_call_tool(client, slots, call, context) for call, context in calls]
            return await asyncio.gather(*pending)
    except Exception as error:  # The SDK's task groups wrap whatever the connection raised.
        return [_connection_failure(error)] * len(calls)


@asynccontextmanager
async def _connect(setting: ToolSetting) -> AsyncIterator[Client]:
    headers = {"Authorization": f"Bearer {setting.api_key}"} if setting.api_key else {}
    async with httpx2.AsyncClient(
        transport=await _transport_to(setting.url),
        headers=headers,
        timeout=_TIMEOUT_SECONDS,
    ) as http_client:
        transport = streamable_http_client(setting.url, http_client=http_client)
        async with Client(transport, read_timeout_seconds=_TIMEOUT_SECONDS) as client:
            yield client


async def _transport_to(url: str) -> httpx2.AsyncHTTPTransport:
    if proxy := await proxy_for(url, guard_addresses=True):
        return httpx2.AsyncHTTPTransport(proxy=proxy)
    return _PinnedTransport(await resolve_allowed(httpx2.URL(url).host))


async def _call_tool(
    client: Client, slots: asyncio.Semaphore, call: ToolCall, context: dict[str, object]
) -> str | EnvironmentFailure:
    meta: Any = {f"tracewheel/{name}": value for name, value in context.items()}
    try:
        async with slots:
            result = await client.call_tool(call.name, call.arguments, _TIMEOUT_SECONDS, meta=meta)
    except MCPError as error:
        # This error blames the call, so its text is a result for the policy to read.
        if error.code == INVALID_PARAMS:
            return storable_text(f"Error: {error.message}")
        message = error.message[:_MAX_QUOTED_CHARACTERS]
        return EnvironmentFailure(f"The MCP server failed: {message}", retryable=True)

    return storable_text(_text_of_result(result))


def _text_of_result(result: CallToolResult) -> str:
    """Return the text of a result's parts, or its structured content if they have none."""
    texts = [_text_of_part(part) for part in result.content]
    if result.structured_content and not any(texts):
        return as_text(result.structured_content)

    lines = [
        _mention_of(part) if text is None else text
        for part, text in zip(result.content, texts, strict=True)
    ]
    return "\n".join(lines)


def _text_of_part(part: ContentBlock) -> str | None:
    """Return the text of a part or of the resource that it embeds, or None if it is not text."""
    if isinstance(part, TextContent):
        return part.text
    if not isinstance(part, EmbeddedResource):
        return None

    resource = part.resource
    if isinstance(resource, TextResourceContents):
        return resource.text
    if _TEXT_MEDIA_TYPE.match(resource.mime_type or ""):
        with suppress(ValueError):
            return base64.b64decode(resource.blob).decode()
    return None


def _mention_of(part: ContentBlock) -> str:
    """Return what stands for a part that has no text, so that the agent knows of it."""
    if isinstance(part, ResourceLink):
        return f"[link to {part.name}: {part.uri}]"
    if isinstance(part, EmbeddedResource):
        return f"[resource not shown: {part.resource.uri}]"
    return f"[{part.type} not shown]"


def _connection_failure(error: Exception) -> EnvironmentFailure:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if was_blocked(error):
        return EnvironmentFailure(PRIVATE_ADDRESS_MESSAGE)
    reason = f"The MCP server did not answer ({type(error).__name__})."
    return EnvironmentFailure(reason, retryable=True)
