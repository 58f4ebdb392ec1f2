"""Chooses who answers a call, and asks the next in line when that fails."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from learning.clients.inference import InferenceClient, InferenceError
from learning.sampling.best_of_n import with_one_choice
from webapp.deployments.serving import ServedCandidate
from webapp.deployments.targets import Target
from webapp.gateway.best_of_n import BestOfNScorer
from webapp.gateway.calls import GatewayCall
from webapp.gateway.routing import ProjectRoutes
from webapp.gateway.streaming import as_stream
from webapp.releases.assignment import assign, identity_of

_T = TypeVar("_T")
Chunks = list[dict[str, Any]]


@dataclass(frozen=True)
class Lineup:
    candidates: list[ServedCandidate]
    seconds: float | None = None
    """Set where the first is on trial. Any failure, or this long a wait, passes the call on."""
    turn: int = 0
    """Keeps a conversation on one replica, which has its prefix cached."""


def lineup_for(project: ProjectRoutes, call: GatewayCall) -> Lineup:
    """It also notes the call's arm."""
    who = identity_of(call.asked.person, call.session, call.asked.messages)
    candidates = [project.champion, project.fallback]
    seconds = None
    for test in project.tests:
        unit, arm = assign(test.salt, test.percent, who)
        if arm:
            call.facts |= {"experiment": test.release, "holdback": test.holdback, "arm": arm}
            call.facts |= {"unit": unit, "evidence_source": test.evidence_source}
            chosen = test.challenger if arm == "challenger" else test.champion
            if chosen.name != project.champion.name:
                candidates = [chosen, *candidates]
                seconds = test.seconds
            break
    distinct = {candidate.name: candidate for candidate in candidates if candidate}
    return Lineup([*distinct.values()], seconds, zlib.crc32("".join(who).encode()))


class Upstreams:
    def __init__(self) -> None:
        self._clients: dict[tuple[str, str, bool], InferenceClient] = {}
        self._choosers = BestOfNScorer()

    async def close(self) -> None:
        self._choosers.close()
        for client in self._clients.values():
            await client.close()

    async def chat(self, call: GatewayCall, lineup: Lineup) -> dict[str, Any]:
        return await self._first_answer(call, lineup, partial(self._whole, call))

    async def _whole(
        self, call: GatewayCall, client: InferenceClient, request: dict[str, Any]
    ) -> dict[str, Any]:
        reply = await client.chat(request)
        if (selection := call.served.selection_for(call.body)) is None:
            return reply
        if selection.method == "best":
            return await self._choosers.best(call.served.pk, call.body, reply)
        return with_one_choice(reply)

    async def stream(
        self, call: GatewayCall, lineup: Lineup
    ) -> tuple[Chunks, AsyncGenerator[Chunks, None]]:
        """The first chunks, until which another candidate can step in, and the rest."""

        async def begin(
            client: InferenceClient, request: dict[str, Any]
        ) -> tuple[Chunks, AsyncGenerator[Chunks, None]]:
            if call.served.selection_for(call.body):
                chunks = as_stream(await self._whole(call, client, request))
                return await anext(chunks), chunks
            counted = call.asked.stream_options | {"include_usage": True}
            chunks = client.chat_stream(request | {"stream_options": counted})
            return await anext(chunks), chunks

        return await self._first_answer(call, lineup, begin)

    async def _first_answer(
        self,
        call: GatewayCall,
        lineup: Lineup,
        send: Callable[[InferenceClient, dict[str, Any]], Awaitable[_T]],
    ) -> _T:
        async def ask(served: ServedCandidate, seconds: float | None) -> _T:
            call.served = served
            request = served.request(call.body | {"messages": call.asked.messages})
            try:
                async with asyncio.timeout(seconds):
                    return await served.ask(self._client, lambda it: send(it, request), lineup.turn)
            except TimeoutError as error:
                raise InferenceError(
                    f"{served.name} took over {seconds:g} seconds.", 504
                ) from error

        seconds = lineup.seconds
        failures = []
        for served in lineup.candidates:
            try:
                answer = await ask(served, seconds)
            except InferenceError as error:
                failures.append(error)
                if error.blames_the_request and seconds is None:
                    break
                seconds = None
            else:
                call.facts["fell_back"] = bool(failures)
                return answer
            finally:
                # Also for a caller who gives up meanwhile.
                call.facts.setdefault("fell_back", False)
                call.facts["fell_back"] |= bool(failures and not failures[0].blames_the_request)
        raise failures[-1]

    def _client(self, target: Target) -> InferenceClient:
        address = (target.url, target.api_key, target.guard_addresses)
        if address not in self._clients:
            self._clients[address] = target.client()
        return self._clients[address]
