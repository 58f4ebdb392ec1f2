"""The built-in server as a replica that a test can watch, break, or pass off as vLLM."""

import asyncio
import json
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from learning.server.app import create_app
from tests.support import serving


@dataclass
class Replica:
    slots: int | None = None
    """With a number, it says that it is a vLLM with so many --max-loras."""
    context_length: int | None = None
    dies_after: int | None = None
    """So many completions."""
    holds_until: int = 0
    """It answers no completion until so many have been in flight at once."""
    rewrite: object = None
    """Takes a route and a request's body, and gives another body, or a whole Response."""
    url: str = ""
    completions: list = field(default_factory=list)
    in_flight: int = 0
    most_in_flight: int = 0

    def models(self):
        return [model["id"] for model in httpx.get(f"{self.url}/models").json()["data"]]

    async def handle(self, request, server):
        route = request.url.path
        body = json.loads(await request.body() or "null")
        if self.dies_after is not None and len(self.completions) >= self.dies_after:
            return PlainTextResponse("The engine is dead.", 503)
        if route == "/metrics" and self.slots:
            return PlainTextResponse(f'vllm:lora_requests_info{{max_lora="{self.slots}"}} 1')
        body = self.rewrite(route, body) if self.rewrite else body
        if isinstance(body, Response):
            return body
        if route == "/v1/completions":
            return await self._complete(server, body)
        reply = await server.request(request.method, route, json=body)
        if route == "/v1/models" and self.slots:
            base, *adapters = reply.json()["data"]
            base |= {"owned_by": "vllm", "max_model_len": self.context_length}
            children = [adapter | {"parent": base["id"]} for adapter in adapters]
            return JSONResponse({"data": [base, *children]})
        return Response(reply.content, reply.status_code)

    async def _complete(self, server, body):
        self.completions.append(body)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        async with asyncio.timeout(60):
            while self.most_in_flight < self.holds_until:
                await asyncio.sleep(0.01)
        reply = await server.post("/v1/completions", json=body)
        self.in_flight -= 1
        return Response(reply.content, reply.status_code)


@contextmanager
def replica(engine, **settings):
    watched = Replica(**settings)
    transport = httpx.ASGITransport(create_app(engine))
    server = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    async def handle(request):
        return await watched.handle(request, server)

    with serving(Starlette(routes=[Route("/{path:path}", handle, methods=["GET", "POST"])])) as url:
        watched.url = f"{url}/v1"
        yield watched
