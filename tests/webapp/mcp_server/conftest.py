import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import httpx2
import pytest
from asgiref.sync import sync_to_async
from django.db import connections
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from starlette.applications import Starlette

from tests.support import serving
from webapp.mcp_server.route import McpEndpoint
from webapp.projects.actions import create_api_key


class Agent:
    """The `mcp` library's own client. `seen` keeps all that the server has told it."""

    def __init__(self, url, key):
        self.url = url
        self.headers = {"Authorization": f"Bearer {key}"}
        self.seen = []

    def session(self, work, **options):
        async def run():
            # Loading the certificates would take longer than the call.
            async with httpx2.AsyncClient(headers=self.headers, verify=False, timeout=60) as http:
                transport = streamable_http_client(self.url, http_client=http)
                async with Client(transport, **options) as client:
                    return await work(client)

        return asyncio.run(run())

    def _result(self, tool, arguments):
        result = self.session(lambda client: client.call_tool(tool, arguments))
        self.seen.append(result.model_dump_json())
        return result

    def call(self, tool, **arguments):
        result = self._result(tool, arguments)
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        assert len(result.content[0].text) < 40_000
        return result.structured_content

    def refusal(self, tool, **arguments):
        result = self._result(tool, arguments)
        assert result.is_error
        return result.content[0].text

    def post(self, content=b"{}", **headers):
        accept = {"Content-Type": "application/json", "Accept": "application/json"}
        return httpx.post(self.url, content=content, headers=self.headers | accept | headers)


@asynccontextmanager
async def closing_connections(app):
    yield
    await sync_to_async(connections.close_all)()


@pytest.fixture
def agent_with(transactional_db):
    with serving(Starlette(routes=McpEndpoint().routes, lifespan=closing_connections)) as url:

        def connect(project, scope):
            key = create_api_key(project=project, name="agent", scopes=[scope], actor="test")
            return Agent(f"{url}/mcp", key)

        yield connect


@pytest.fixture
def agent(agent_with, project):
    return agent_with(project, "read")
