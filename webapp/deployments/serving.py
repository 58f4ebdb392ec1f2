"""Sends chat requests to a candidate. The gateway and the gate share this path."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self, TypeVar

from pydantic import BaseModel

from learning.clients.inference import InferenceClient, InferenceError
from learning.sampling.best_of_n import Selection
from learning.types import RequestSettings
from learning.types.system_prompt import SystemPrompt
from learning.types.usage import reported_amount
from webapp.core.storage.errors import StoreUnavailable
from webapp.deployments.delivery import arrival_seconds, load_adapter
from webapp.deployments.models import Candidate, Replica
from webapp.deployments.targets import Target

_CONCURRENCY = 64
# How long a call with no other replica to go to waits for its adapter to be copied there.
_CALL_WAITS_SECONDS = 5
_STREAMING_FIELDS = ("stream", "stream_options")
_TOKENS_PER_PRICE = 1_000_000
_T = TypeVar("_T")
_ChatResult = dict[str, Any] | InferenceError


def without_streaming(request: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a chat request that asks for the whole reply at once."""
    return {name: value for name, value in request.items() if name not in _STREAMING_FIELDS}


class ServedCandidate(BaseModel):
    """A candidate with all its rows read, so that async code needs no database."""

    name: str
    model: str
    adapter: str
    """The adapter's name, or an empty string for a base model."""
    system_prompt: str
    app_prompt: str | None = None
    decoding: dict[str, Any]
    prices: tuple[float | None, float | None]
    """The prices of a million tokens, in and out."""
    selection: Selection | None = None
    thinking: bool | None = None
    pk: int = 0
    healthy: list[Target] = []
    down: list[Target] = []
    problem: str = ""
    """Why a replica is in neither list."""

    @classmethod
    def of(cls, candidate: Candidate) -> Self:
        served = cls(
            name=candidate.name,
            model=candidate.model,
            adapter=candidate.adapter.name if candidate.adapter else "",
            system_prompt=candidate.system_prompt,
            app_prompt=candidate.app_prompt,
            decoding=candidate.decoding,
            prices=(candidate.input_price, candidate.output_price),
            selection=candidate.method,
            thinking=candidate.thinking,
            pk=candidate.pk,
        )
        served._add_replicas(candidate)
        return served

    def _add_replicas(self, candidate: Candidate) -> None:
        """List the replicas that may get the candidate's traffic, as healthy or down."""
        placements = list(candidate.adapter.placements.all()) if candidate.adapter else []
        passed = {placement.replica_id for placement in placements if placement.fit}
        failures = {
            placement.replica_id: placement.finding
            for placement in placements
            if placement.fit is False
        }

        for replica in Replica.objects.filter(endpoint=candidate.endpoint_id):
            if replica.pk in failures:
                self.problem = f"No replica can serve {candidate}. {failures[replica.pk]}"
                continue
            # Once one replica has passed the probe, the others wait for theirs.
            if passed and replica.pk not in passed:
                continue

            try:
                target = Target.of(replica, candidate.model)
            except InferenceError as error:
                self.problem = str(error)
                continue
            if replica.error:
                self.down.append(target)
            else:
                self.healthy.append(target)

    def reachable(self, affinity: int = 0) -> list[Target]:
        """Return the replicas in the order in which to try them.

        Calls with the same `affinity` start at the same healthy replica. Those that were down come
        last, since they may be back already.
        """
        if not (self.healthy or self.down):
            raise InferenceError(self.problem, status=503)
        first = affinity % len(self.healthy) if self.healthy else 0
        return [*self.healthy[first:], *self.healthy[:first], *self.down]

    def request(self, original: dict[str, Any]) -> dict[str, Any]:
        """Return a caller's chat request with this candidate's model, prompt and settings."""
        prompt = SystemPrompt(self.system_prompt, self.app_prompt)
        request = {
            **original,
            **self.decoding,
            "model": self.adapter or self.model,
            "messages": prompt.applied_to(original["messages"]),
        }

        if self.thinking is not None:
            settings = RequestSettings.of(request)
            if settings.thinking is None:
                settings = settings.with_thinking(self.thinking)
                request["chat_template_kwargs"] = settings.chat_template_kwargs

        if selection := self.selection_for(original):
            request = without_streaming(request)
            request["n"] = selection.samples
            request["temperature"] = selection.temperature

        # A null in the candidate's decoding takes a field out, for a provider that refuses it.
        for name, value in self.decoding.items():
            if value is None:
                request.pop(name, None)
        return request

    def selection_for(self, request: dict[str, Any]) -> Selection | None:
        """Return how to pick among samples. A caller who asks for several choices gets them all."""
        if request.get("n") in (None, 1):
            return self.selection
        return None

    def cost(self, usage: dict[str, Any]) -> float | None:
        """Return a reply's cost, or None if there are no prices or the server gave no counts."""
        input_price, output_price = self.prices
        if input_price is None and output_price is None:
            return None

        input_tokens = reported_amount(usage, "prompt_tokens")
        output_tokens = reported_amount(usage, "completion_tokens")
        if type(input_tokens) is not int or type(output_tokens) is not int:
            return None

        input_cost = input_tokens * (input_price or 0)
        output_cost = output_tokens * (output_price or 0)
        return (input_cost + output_cost) / _TOKENS_PER_PRICE

    async def ask(
        self,
        client_for: Callable[[Target], InferenceClient],
        send: Callable[[InferenceClient], Awaitable[_T]],
        affinity: int = 0,
    ) -> _T:
        """Try `send` on each replica in turn, and return the first answer."""
        *others, last = self.reachable(affinity)
        for target in others:
            try:
                return await self._ask_replica(target, client_for(target), send)
            except InferenceError as error:
                if error.blames_the_request:
                    raise
        return await self._ask_replica(last, client_for(last), send, may_wait=True)

    async def _ask_replica(
        self,
        target: Target,
        client: InferenceClient,
        send: Callable[[InferenceClient], Awaitable[_T]],
        *,
        may_wait: bool = False,
    ) -> _T:
        try:
            return await send(client)
        except InferenceError as error:
            if error.status != 404 or not self.adapter:
                raise

        # A restarted server has forgotten its adapters, and the reconciler has not come by yet.
        seconds = arrival_seconds(at_most=_CALL_WAITS_SECONDS) if may_wait else 0
        try:
            await self._load_adapter(target, client, seconds)
        except StoreUnavailable as error:
            message = f"The model server lacks the adapter {self.adapter}. {error}"
            raise InferenceError(message, status=503) from error
        return await send(client)

    async def _load_adapter(self, target: Target, client: InferenceClient, seconds: float) -> None:
        path = target.path_of(self.adapter)
        await load_adapter(
            client, name=self.adapter, base_model=self.model, path=path, seconds=seconds
        )

    def chat_all(self, requests: Sequence[dict[str, Any]]) -> list[_ChatResult]:
        """Return each request's reply or error. Those that a replica fails go on to the next."""
        results: dict[int, _ChatResult] = {}
        failures = []
        unanswered = dict(enumerate(requests))
        for target in self.reachable():
            try:
                answers = self._chat_all_on(target, list(unanswered.values()))
            except InferenceError as error:
                failures.append(error)
                continue

            results.update(zip(unanswered, answers, strict=True))
            unanswered = {
                position: request
                for position, request in unanswered.items()
                if _another_replica_may_answer(results[position])
            }
            if not unanswered:
                break

        if failures and not results:
            raise failures[0]
        return list(results.values())

    def _chat_all_on(self, target: Target, requests: list[dict[str, Any]]) -> list[_ChatResult]:
        async def send_all(client: InferenceClient) -> list[_ChatResult]:
            if self.adapter:
                await self._load_adapter(target, client, arrival_seconds())
            own_requests = [self.request(request) for request in requests]
            return await client.chat_all(own_requests, _CONCURRENCY)

        return target.run(send_all)


def _another_replica_may_answer(result: _ChatResult) -> bool:
    return isinstance(result, InferenceError) and not result.blames_the_request
