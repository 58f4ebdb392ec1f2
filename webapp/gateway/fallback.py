"""Chooses who answers a call, and asks the next in line when that fails."""

import asyncio
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from learning.clients.inference import InferenceClient, InferenceError
from learning.clients.refused_fields import LIMIT_FIELDS, RefusedFields
from learning.sampling.best_of_n import with_one_choice
from webapp.deployments.serving import ServedCandidate
from webapp.deployments.targets import Target
from webapp.gateway.apis.requests import for_model_server
from webapp.gateway.calls import GatewayCall
from webapp.gateway.confidence import can_ask_for_logprobs, remove_logprobs, reply_logprob
from webapp.gateway.routing import ProjectRoutes
from webapp.gateway.scoring_pool import BestOfNScorer
from webapp.gateway.streaming import as_stream
from webapp.releases.live.assignment import assign_arm, identity_of

_T = TypeVar("_T")
Chunks = list[dict[str, Any]]
StartedStream = tuple[Chunks, AsyncGenerator[Chunks, None]]
"""A stream's first chunks, and a generator of the rest."""

# Without one of these, the reply would not be of the kind that the caller has asked for.
_ESSENTIAL_FIELDS = {
    "model",
    "messages",
    "stream",
    "n",
    "tools",
    "tool_choice",
    "functions",
    "function_call",
    "response_format",
    "structured_outputs",
    "guided_json",
    "guided_choice",
    "guided_regex",
    "guided_grammar",
}


@dataclass(frozen=True)
class Lineup:
    """The candidates to ask for one call, in order."""

    candidates: list[ServedCandidate]
    trial_seconds: float | None = None
    """Set where the first candidate is on trial. Any failure of it, or a wait this long, passes
    the call to the next."""
    affinity: int = 0
    """Keeps a conversation on one replica, which has its prefix cached."""
    fallback: ServedCandidate | None = None
    """The last of the candidates, if it is there only as the project's fallback."""
    fallback_seconds: float | None = None
    """How long the candidate before the fallback may take."""

    def seconds_for(self, served: ServedCandidate) -> float | None:
        """Return how long to wait for a candidate, or None if no other could step in."""
        if served is self.candidates[0] and self.trial_seconds is not None:
            return self.trial_seconds
        if self.fallback is not None and served is not self.fallback:
            return self.fallback_seconds
        return None


def lineup_for(project: ProjectRoutes, call: GatewayCall) -> Lineup:
    """Choose who answers a call. If the call falls into a live test, note its arm on it."""
    identity = identity_of(call.request.user_id, call.session, call.request.messages)
    candidates = [project.champion, project.fallback]
    trial_seconds = None

    for test in project.tests:
        unit, arm = assign_arm(test.salt, test.percent, identity)
        if not arm:
            continue
        call.facts["experiment"] = test.release
        call.facts["holdback"] = test.holdback
        call.facts["arm"] = arm
        call.facts["unit"] = unit
        call.facts["evidence_source"] = test.evidence_source

        assigned = test.challenger if arm == "challenger" else test.champion
        if assigned.name != project.champion.name:
            candidates.insert(0, assigned)
            trial_seconds = test.seconds
        break

    distinct = {candidate.name: candidate for candidate in candidates if candidate}
    is_fallback_apart = len(distinct) == len(candidates)
    return Lineup(
        candidates=list(distinct.values()),
        trial_seconds=trial_seconds,
        affinity=zlib.crc32("".join(identity).encode()),
        fallback=project.fallback if is_fallback_apart else None,
        fallback_seconds=project.fallback_seconds,
    )


def _droppable_fields(call: GatewayCall, lineup: Lineup, request: dict[str, Any]) -> set[str]:
    """Return the fields that may be left out if the call's present candidate refuses them."""
    # The app's requests were written for another model, and any answer is better than none.
    if call.served is lineup.fallback:
        return {*request, *LIMIT_FIELDS} - _ESSENTIAL_FIELDS
    # Any other candidate gets the caller's fields as they are, and may refuse only our own.
    droppable = set() if call.request.stream_options else {"stream_options"}
    if call.api.is_translated:
        # The limit's name is our choice, and Anthropic's API has no way to leave the limit out.
        droppable.update(LIMIT_FIELDS)
    return droppable


async def _reply_with_confidence(
    call: GatewayCall, client: InferenceClient, request: dict[str, Any]
) -> dict[str, Any]:
    """Return the reply that the caller asked for, and note its log-probability on the call."""
    adds_logprobs = can_ask_for_logprobs(call, request)
    reply = await client.chat(request | {"logprobs": True} if adds_logprobs else request)
    call.reply_logprob = reply_logprob(reply)
    if adds_logprobs:
        remove_logprobs(reply)
    return reply


class Upstreams:
    """The gateway's connections to model servers."""

    def __init__(self) -> None:
        self._clients: dict[tuple[str, str, bool], InferenceClient] = {}
        self._refused_fields: dict[int, RefusedFields] = defaultdict(RefusedFields)
        self._scorer = BestOfNScorer()

    async def close(self) -> None:
        self._scorer.close()
        for client in self._clients.values():
            await client.close()

    async def chat(self, call: GatewayCall, lineup: Lineup) -> dict[str, Any]:
        """Return the whole reply of the first candidate that answers."""
        return await self._first_answer(call, lineup, partial(self._whole_reply, call))

    async def stream(self, call: GatewayCall, lineup: Lineup) -> StartedStream:
        """Start a streamed reply. Until its first chunk, another candidate can step in."""
        return await self._first_answer(call, lineup, partial(self._start_stream, call))

    async def _whole_reply(
        self, call: GatewayCall, client: InferenceClient, request: dict[str, Any]
    ) -> dict[str, Any]:
        selection = call.served.selection_for(call.body)
        if selection is None:
            reply = await _reply_with_confidence(call, client, request)
        elif selection.method == "best":
            reply = await self._scorer.best(call.served.pk, call.body, await client.chat(request))
        else:
            reply = with_one_choice(await client.chat(request))
        # If the caller's API cannot carry the reply, another candidate can still step in.
        return call.writer.checked(reply)

    async def _start_stream(
        self, call: GatewayCall, client: InferenceClient, request: dict[str, Any]
    ) -> StartedStream:
        if call.served.selection_for(call.body):
            chunks = as_stream(await self._whole_reply(call, client, request))
        else:
            chunks = client.chat_stream(request)
        return await anext(chunks), chunks

    async def _first_answer(
        self,
        call: GatewayCall,
        lineup: Lineup,
        send: Callable[[InferenceClient, dict[str, Any]], Awaitable[_T]],
    ) -> _T:
        """Ask each candidate in turn, and note on the call whether the first one failed it."""
        is_on_trial = lineup.trial_seconds is not None
        failures: list[InferenceError] = []
        call.facts["fell_back"] = False

        for served in lineup.candidates:
            call.served = served
            try:
                answer = await self._ask(call, send, lineup, lineup.seconds_for(served))
            except InferenceError as error:
                failures.append(error)
                # This is noted at once, since the caller may hang up before another answers.
                call.facts["fell_back"] = not failures[0].blames_the_request
                if error.blames_the_request and not is_on_trial:
                    break
                is_on_trial = False
            else:
                # Even a refused request counts against the first, if another could answer it.
                call.facts["fell_back"] = bool(failures)
                return answer
        raise failures[-1]

    async def _ask(
        self,
        call: GatewayCall,
        send: Callable[[InferenceClient, dict[str, Any]], Awaitable[_T]],
        lineup: Lineup,
        seconds: float | None,
    ) -> _T:
        """Ask the call's present candidate, and wait no longer than `seconds`."""
        served = call.served
        body = call.body | {"messages": call.request.messages}
        if call.api.is_translated:
            body = for_model_server(body)
        if call.request.stream and "stream" in body:
            # The trace needs the usage, whether or not the caller has asked for it.
            body["stream_options"] = call.request.stream_options | {"include_usage": True}
        request = served.request(body)
        droppable = _droppable_fields(call, lineup, request)
        refused_fields = self._refused_fields[served.pk]

        async def send_to(client: InferenceClient) -> _T:
            return await refused_fields.send(request, partial(send, client), droppable)

        try:
            async with asyncio.timeout(seconds):
                return await served.ask(self._client_for, send_to, lineup.affinity)
        except TimeoutError as error:
            message = f"{served.name} took over {seconds:g} seconds."
            raise InferenceError(message, status=504) from error

    def _client_for(self, target: Target) -> InferenceClient:
        key = (target.url, target.api_key, target.guard_addresses)
        if key not in self._clients:
            self._clients[key] = target.client()
        return self._clients[key]
