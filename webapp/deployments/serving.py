"""Asks a candidate. The gateway and the gate share this path."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

from django.conf import settings
from pydantic import BaseModel

from learning.clients.inference import InferenceClient, InferenceError
from learning.errors import UserError
from learning.sampling.best_of_n import Selection
from learning.types import RequestSettings, under_rules
from webapp.core.encryption import decrypt
from webapp.deployments.models import BuiltinServer, Candidate, Replica

_CONCURRENCY = 64
_STREAMING = ("stream", "stream_options")
_T = TypeVar("_T")


class Target(BaseModel):
    """One replica. It holds no key in the clear, since the gateway keeps it on disk."""

    url: str
    key_variable: str
    encrypted_key: str
    adapter_folder: str
    built_in: bool
    guard_addresses: bool = True

    @classmethod
    def of(cls, replica: Replica, model: str) -> Self:
        url = replica.url
        if not url:
            if (server := BuiltinServer.objects.filter(model=model).first()) is None:
                raise InferenceError(
                    f"No built-in server has {model} loaded yet: see what `tracewheel up` printed.",
                    503,
                )
            url = server.url
        return cls(
            url=url,
            key_variable=replica.key_variable,
            encrypted_key=replica.encrypted_key,
            adapter_folder=replica.adapter_folder or str(settings.HOME / "adapters"),
            built_in=not replica.url,
            guard_addresses=bool(replica.url) and not replica.trusted,
        )

    @cached_property
    def api_key(self) -> str:
        try:
            return decrypt(self.encrypted_key, "the server's") or os.environ.get(
                self.key_variable, ""
            )
        except UserError as error:
            raise InferenceError(str(error)) from error

    def path_of(self, adapter: str) -> str:
        return f"{self.adapter_folder}/{adapter}"

    def client(self, seconds: float = 600) -> InferenceClient:
        return InferenceClient(
            self.url, self.api_key, seconds, guard_addresses=self.guard_addresses
        )

    def run(self, work: Callable[[InferenceClient], Awaitable[_T]], seconds: float = 600) -> _T:
        async def connected() -> _T:
            async with self.client(seconds) as client:
                return await work(client)

        return asyncio.run(connected())


class ServedCandidate(BaseModel):
    """A candidate with all its rows read, so that async code needs no database."""

    name: str
    model: str
    adapter: str
    system_prompt: str
    decoding: dict[str, Any]
    prices: tuple[float | None, float | None]
    selection: Selection | None = None
    thinking: bool | None = None
    pk: int = 0
    healthy: list[Target] = []
    down: list[Target] = []
    problem: str = ""

    @classmethod
    def of(cls, candidate: Candidate) -> Self:
        adapter = candidate.adapter
        served = cls(
            name=candidate.name,
            model=candidate.model,
            adapter=adapter.name if adapter else "",
            system_prompt=candidate.system_prompt,
            decoding=candidate.decoding,
            prices=(candidate.input_price, candidate.output_price),
            selection=candidate.method,
            thinking=candidate.thinking,
            pk=candidate.pk,
        )
        placed = (
            {placement.replica_id: placement for placement in adapter.placements.all()}
            if adapter
            else {}
        )
        # Once one replica has passed the probe, the others wait for theirs.
        probed = any(it.fit for it in placed.values())
        for replica in Replica.objects.filter(endpoint=candidate.endpoint_id):
            placement = placed.get(replica.pk)
            if placement and placement.fit is False:
                served.problem = f"No replica can serve {candidate}. {placement.finding}"
            elif not probed or (placement and placement.fit):
                try:
                    target = Target.of(replica, candidate.model)
                    (served.down if replica.error else served.healthy).append(target)
                except InferenceError as error:
                    served.problem = str(error)
        return served

    def reachable(self, turn: int = 0) -> list[Target]:
        """In the order in which to try them. One that was down may be back already."""
        if not (self.healthy or self.down):
            raise InferenceError(self.problem, 503)
        first = turn % len(self.healthy) if self.healthy else 0
        return [*self.healthy[first:], *self.healthy[:first], *self.down]

    def request(self, asked: dict[str, Any]) -> dict[str, Any]:
        """A chat request as this candidate answers it."""
        messages = asked["messages"]
        if self.system_prompt:
            messages = under_rules([self.system_prompt], messages)
        request = {
            **asked,
            **self.decoding,
            "model": self.adapter or self.model,
            "messages": messages,
        }
        if self.thinking is not None:
            own = RequestSettings.of(request)
            if own.thinking is None:
                switches = own.with_thinking(self.thinking).chat_template_kwargs
                request["chat_template_kwargs"] = switches
        if selection := self.selection_for(asked):
            request = {name: it for name, it in request.items() if name not in _STREAMING}
            request |= {"n": selection.samples, "temperature": selection.temperature}
        return request

    def selection_for(self, asked: dict[str, Any]) -> Selection | None:
        """A caller who asks for several choices gets them all."""
        return self.selection if asked.get("n") in (None, 1) else None

    def cost(self, usage: dict[str, Any]) -> float | None:
        counts: list[Any] = [usage.get("prompt_tokens"), usage.get("completion_tokens")]
        if self.prices == (None, None) or not all(type(count) is int for count in counts):
            return None
        return float(sum(n * (it or 0) for n, it in zip(counts, self.prices, strict=True)) / 1e6)

    async def ask(
        self,
        clients: Callable[[Target], InferenceClient],
        send: Callable[[InferenceClient], Awaitable[_T]],
        turn: int = 0,
    ) -> _T:
        """From the first replica that answers."""
        *others, last = self.reachable(turn)
        for target in others:
            try:
                return await self._ask(target, clients(target), send)
            except InferenceError as error:
                if error.blames_the_request:
                    raise
        return await self._ask(last, clients(last), send)

    async def _ask(
        self,
        target: Target,
        client: InferenceClient,
        send: Callable[[InferenceClient], Awaitable[_T]],
    ) -> _T:
        try:
            return await send(client)
        except InferenceError as error:
            if error.status != 404 or not self.adapter:
                raise
        # A restarted server has forgotten its adapters, and the reconciler has not come by yet.
        await client.ensure_adapter(self.adapter, target.path_of(self.adapter))
        return await send(client)

    def chat_all(self, asked: Sequence[dict[str, Any]]) -> list[dict[str, Any] | InferenceError]:
        target = self.reachable()[0]

        async def ask(client: InferenceClient) -> list[dict[str, Any] | InferenceError]:
            if self.adapter:
                await client.ensure_adapter(self.adapter, target.path_of(self.adapter))
            return await client.chat_all([*map(self.request, asked)], _CONCURRENCY)

        return target.run(ask)
