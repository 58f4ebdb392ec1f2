"""Tools on the user's MCP server, over streamable HTTP."""

import asyncio
from collections.abc import Sequence
from typing import Any, cast

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INVALID_PARAMS, TextContent

from learning.clients.address_guard import BARRED, is_allowed
from learning.environments.episode import EnvironmentFailure
from learning.environments.settings import ToolSetting
from learning.types.json_values import as_text, storable_text
from learning.types.tool_calls import ToolCall

_AT_ONCE = 8
_SECONDS = 30


class _Pinned(httpx2.AsyncHTTPTransport):
    """Connects to the address that was checked, wherever the name points by then."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=self._address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": request.url.host},
        )
        return await super().handle_async_request(pinned)


async def call_mcp(
    setting: ToolSetting, calls: Sequence[tuple[ToolCall, dict[str, object]]]
) -> list[str | EnvironmentFailure]:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(
        client: Client, call: ToolCall, about: dict[str, object]
    ) -> str | EnvironmentFailure:
        meta = cast(Any, {f"tracewheel/{name}": it for name, it in about.items()})
        try:
            async with slots:
                result = await client.call_tool(call.name, call.arguments, _SECONDS, meta=meta)
        except MCPError as error:
            if error.code == INVALID_PARAMS:
                return storable_text(f"Error: {error.message}")
            return EnvironmentFailure(
                f"The MCP server failed: {error.message[:200]}", retryable=True
            )
        texts = [part.text for part in result.content if isinstance(part, TextContent)]
        return storable_text("\n".join(texts) or as_text(result.structured_content or ""))

    try:
        found = await asyncio.get_running_loop().getaddrinfo(httpx2.URL(setting.url).host, None)
        # IPv4 first, since a server on "localhost" often listens there alone.
        allowed = [address for it in sorted(found) if is_allowed(address := str(it[4][0]))]
        if not allowed:
            return [EnvironmentFailure(BARRED)] * len(calls)
        key = {"Authorization": f"Bearer {setting.api_key}"} if setting.api_key else {}
        async with (
            httpx2.AsyncClient(
                transport=_Pinned(allowed[0]), headers=key, timeout=_SECONDS
            ) as http,
            Client(
                streamable_http_client(setting.url, http_client=http), read_timeout_seconds=_SECONDS
            ) as client,
        ):
            return await asyncio.gather(*(one(client, *call) for call in calls))
    except Exception as error:  # The SDK's task groups wrap whatever the connection raised.
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        failure = EnvironmentFailure(
            f"The MCP server did not answer ({type(error).__name__}).", retryable=True
        )
        return [failure] * len(calls)
