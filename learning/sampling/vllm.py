"""The sampler that runs on vLLM's replicas, or the built-in server, under the trained adapter."""

import asyncio
import json
import logging
import shutil
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from learning.clients.inference import (
    DEFAULT_TIMEOUT_SECONDS,
    AdapterRefused,
    InferenceClient,
    InferenceError,
)
from learning.clients.vllm.arrival import ArrivalDeadline, load_on_arrival
from learning.clients.vllm.permissions import make_readable_folder, make_tree_readable
from learning.errors import Paused, UserError
from learning.models import lora
from learning.sampling.generation import Generation
from learning.sampling.protocol import Sample
from learning.types import Rollout

logger = logging.getLogger(__name__)

# vLLM serves lower numbers first, and live requests have priority 0.
_ROLLOUT_PRIORITY = 100
_UNLOAD_SECONDS = 10
_SEED_LIMIT = 2**31


@dataclass(frozen=True)
class ServerReplica:
    """One model server, as the trainer sees it."""

    url: str
    api_key: str = field(default="", repr=False)
    served_folder: str = ""
    """Where it sees the pool's folder, if not at the same path."""
    guard_addresses: bool = False
    sequences: int = 224
    """How many samples to keep in flight. By default vLLM runs at least 256 at once, and a live
    request waits for a free place whatever its priority."""
    tool_template: str = ""
    """Where it sees our chat template, for a model whose own ignores tools."""
    arrival_seconds: float = 0
    """How long a published adapter may take to reach its disk, if that is not the trainer's."""

    def client(self, seconds: float = DEFAULT_TIMEOUT_SECONDS) -> InferenceClient:
        return InferenceClient(
            self.url,
            api_key=self.api_key,
            seconds=seconds,
            guard_addresses=self.guard_addresses,
        )


@dataclass(frozen=True)
class ServerPool:
    """The replicas on which one run samples."""

    replicas: Sequence[ServerReplica]
    folder: Path
    """Where this run alone publishes its adapters."""
    context_length: int | None = None
    """The shortest context that any of the replicas reports."""
    delivering: Callable[[Path], AbstractContextManager[object]] = nullcontext
    """While its context is open, a published adapter is copied to the replicas' own disks."""


@dataclass
class ServerSampler:
    """A `Sampler` that loads the policy's current weights on every replica, for each session."""

    pool: ServerPool
    model: Any
    stop_tokens: frozenset[int]
    is_remote = True
    _priority: int = _ROLLOUT_PRIORITY
    _vllm_urls: set[str] = field(default_factory=set)

    def session(self, *, for_gradient: bool = False) -> AbstractContextManager[Sample]:
        """Publish the weights at once, and serve them while the returned context is open."""
        return self._serving(self.publish())

    def publish(self) -> Path:
        """Write the current weights where the replicas can read them, and return their folder."""
        return publish_weights(self.model, lora.snapshot(self.model), self.pool.folder)

    @contextmanager
    def _serving(self, adapter: Path) -> Iterator[Sample]:
        working_replicas = list(self.pool.replicas)

        def sample(
            generations: Sequence[Generation], *, continued: bool = False
        ) -> Sequence[Generation]:
            for generation in generations:
                # vLLM's masks are not ours, so the gradient of its masked samples would be wrong.
                generation.constraint = None

            # Neighbours share a prefix, which a replica then has in its cache.
            queue = sorted(generations, key=lambda generation: generation.prompt)
            while queue:
                _on_each(working_replicas, partial(self._sample_queue, adapter.name, queue))
            return generations

        with ExitStack() as afterwards:
            afterwards.callback(shutil.rmtree, adapter, ignore_errors=True)
            afterwards.enter_context(self.pool.delivering(adapter))
            # A replica that failed a request may still be up, and hold the adapter.
            unload = partial(unload_published, adapter)
            afterwards.callback(_on_each, list(self.pool.replicas), unload)

            seconds = max((replica.arrival_seconds for replica in working_replicas), default=0)
            _on_each(working_replicas, partial(self._load, adapter, ArrivalDeadline(seconds)))
            yield sample

    async def _load(
        self,
        adapter: Path,
        deadline: ArrivalDeadline,
        replica: ServerReplica,
        client: InferenceClient,
    ) -> None:
        models = await client.served_models()
        if any(model.on_vllm for model in models):
            self._vllm_urls.add(replica.url)
        await load_published(adapter, replica, client, deadline)

    async def _sample_queue(
        self,
        adapter_name: str,
        queue: list[Generation],
        replica: ServerReplica,
        client: InferenceClient,
    ) -> None:
        """Take generations from the shared queue until it is empty. One that fails goes back."""
        errors: list[Exception] = []

        async def work() -> None:
            while queue and not errors:
                generation = queue.pop()
                request = self._request(adapter_name, generation, replica)
                try:
                    reply = await self._complete(client, request)
                    generation.rollouts = parse_rollouts(reply, generation.policy_version)
                except UserError as error:
                    queue.append(generation)
                    errors.append(error)

        largest_group = max((generation.count for generation in queue), default=1)
        max_in_flight = max(replica.sequences // largest_group, 1)
        workers = []
        for _ in range(min(max_in_flight, len(queue))):
            workers.append(asyncio.create_task(work()))
            # The replicas take turns, so that a small batch is spread over all of them.
            await asyncio.sleep(0)

        await asyncio.gather(*workers)
        if errors:
            raise errors[0]

    def _request(
        self, adapter_name: str, generation: Generation, replica: ServerReplica
    ) -> dict[str, Any]:
        # Every filter is named, or vLLM would take it from the model's generation config.
        request = {
            "model": adapter_name,
            "prompt": generation.prompt,
            "n": generation.count,
            "max_tokens": generation.max_tokens,
            "temperature": generation.temperature,
            "top_p": generation.top_p,
            "top_k": generation.top_k,
            "min_p": generation.min_p,
            "presence_penalty": generation.presence_penalty,
            "frequency_penalty": generation.frequency_penalty,
            "repetition_penalty": generation.repetition_penalty,
            "stop_token_ids": sorted(self.stop_tokens),
            "stop": generation.stop.strings if generation.stop else [],
            "return_token_ids": True,
            "logprobs": 0,
        }
        # With a seed, vLLM samples each sequence apart, and on a CPU it can crash.
        if replica.url not in self._vllm_urls:
            request["seed"] = int(generation.rng.integers(_SEED_LIMIT))
        return request

    async def _complete(self, client: InferenceClient, request: dict[str, Any]) -> str:
        try:
            return await client.complete(request | {"priority": self._priority})
        except InferenceError as error:
            if error.status == 404:
                raise InferenceError(f"The server has lost the policy. {error}", 503) from None
            # Some versions refuse a priority unless they schedule by it.
            refuses_priority = error.status == 400 and "priority" in str(error).lower()
            if not refuses_priority:
                raise

        self._priority = 0
        return await client.complete(request)


def publish_weights(model: Any, weights: lora.Weights, folder: Path) -> Path:
    """Write an adapter to a new folder inside `folder`, and return the new one.

    vLLM caches by name and path, so each version gets new ones.
    """
    make_readable_folder(folder)
    adapter = lora.export(model, weights, folder / f"policy-{uuid.uuid4().hex}")
    make_tree_readable(adapter)
    return adapter


async def load_published(
    adapter: Path,
    replica: ServerReplica,
    client: InferenceClient,
    deadline: ArrivalDeadline | None = None,
) -> None:
    """Load a published adapter on a replica, in place of any other from the same folder."""
    folder = Path(replica.served_folder or adapter.parent)

    # An attempt that was killed may have left one loaded.
    loaded = await client.models()
    for name, path in loaded.items():
        if Path(path).parent == folder:
            await client.unload_adapter(name)

    deadline = deadline or ArrivalDeadline(replica.arrival_seconds)
    await load_on_arrival(client, adapter.name, str(folder / adapter.name), deadline)


async def unload_published(adapter: Path, replica: ServerReplica, client: InferenceClient) -> None:
    """Unload a published adapter, if the replica answers soon enough."""
    with suppress(InferenceError, TimeoutError):
        await asyncio.wait_for(client.unload_adapter(adapter.name), _UNLOAD_SECONDS)


def _on_each(
    replicas: list[ServerReplica], work: Callable[[ServerReplica, InferenceClient], Awaitable[None]]
) -> None:
    """Do `work` on all replicas at once, and remove from the list any that fails.

    If the last one fails, this raises: `Paused` if the error is retryable, and else the error.
    """

    async def on_one(replica: ServerReplica) -> None:
        async with replica.client() as client:
            await work(replica, client)

    async def on_all() -> list[BaseException | None]:
        pending = [on_one(replica) for replica in replicas]
        return await asyncio.gather(*pending, return_exceptions=True)

    errors = asyncio.run(on_all())
    for replica, error in zip(list(replicas), errors, strict=True):
        if error is None:
            continue
        if not isinstance(error, InferenceError):
            raise error
        if len(replicas) == 1:
            if _is_retryable(error):
                raise Paused("service", f"Sampling is down. {error}") from error
            raise error
        logger.warning("Sampling goes on without %s: %s", replica.url, error)
        replicas.remove(replica)


def _is_retryable(error: InferenceError) -> bool:
    if isinstance(error, AdapterRefused):
        return not error.is_permanent
    return error.transient


def parse_rollouts(reply: str, policy_version: int = 0) -> list[Rollout]:
    """Read a completion's body. Equal choices become one rollout with a count."""
    try:
        rollouts = _deduplicate(json.loads(reply)["choices"], policy_version)
    except (ValueError, LookupError, TypeError):
        rollouts = []

    if not rollouts or not all(_is_complete(rollout) for rollout in rollouts):
        raise UserError(
            "The model server does not give token ids with their log-probabilities: use vLLM, "
            "or sample in the trainer."
        )
    return rollouts


def _deduplicate(choices: list[dict[str, Any]], policy_version: int) -> list[Rollout]:
    choice_by_tokens = {}
    counts: Counter[tuple[int, ...]] = Counter()
    for choice in choices:
        tokens = tuple(choice["token_ids"])
        choice_by_tokens[tokens] = choice
        counts[tokens] += 1

    return [
        Rollout(
            tokens=tokens,
            logprobs=tuple(map(float, choice["logprobs"]["token_logprobs"])),
            finished=choice["finish_reason"] == "stop",
            count=counts[tokens],
            policy_version=policy_version,
        )
        for tokens, choice in choice_by_tokens.items()
    ]


def _is_complete(rollout: Rollout) -> bool:
    """Tell whether a rollout has tokens, and a log-probability for each."""
    return bool(rollout.tokens) and len(rollout.tokens) == len(rollout.logprobs)
