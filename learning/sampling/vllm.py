"""The sampler that runs on vLLM's replicas, or the built-in server, under the trained adapter."""

import asyncio
import json
import logging
import shutil
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from learning.clients.inference import AdapterRefused, InferenceClient, InferenceError
from learning.clients.vllm.permissions import make_shared_folder, share_tree
from learning.errors import Paused, UserError
from learning.models import lora
from learning.sampling.generation import Generation
from learning.sampling.protocol import Sample
from learning.types import Rollout

logger = logging.getLogger(__name__)

_BEHIND_LIVE_TRAFFIC = 100
_UNLOAD_SECONDS = 10


@dataclass(frozen=True)
class ServerReplica:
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

    def client(self, seconds: float = 600) -> InferenceClient:
        return InferenceClient(
            self.url, self.api_key, seconds, guard_addresses=self.guard_addresses
        )


@dataclass(frozen=True)
class ServerPool:
    replicas: Sequence[ServerReplica]
    folder: Path
    """Where this run alone publishes its adapters."""
    context_length: int | None = None
    """The shortest of the replicas', where they say."""


@dataclass
class ServerSampler:
    pool: ServerPool
    model: Any
    stop_tokens: frozenset[int]
    is_remote = True
    _priority: int = _BEHIND_LIVE_TRAFFIC
    _on_vllm: set[str] = field(default_factory=set)

    def session(self, *, for_gradient: bool = False) -> AbstractContextManager[Sample]:
        return self._serving(self.publish())

    def publish(self) -> Path:
        return publish_weights(self.model, lora.snapshot(self.model), self.pool.folder)

    @contextmanager
    def _serving(self, adapter: Path) -> Iterator[Sample]:
        replicas = list(self.pool.replicas)

        def sample(
            generations: Sequence[Generation], *, continued: bool = False
        ) -> Sequence[Generation]:
            waiting = list(generations)
            for generation in waiting:
                # vLLM's masks are not ours, so the gradient of its masked samples would be wrong.
                generation.constraint = None
            # Neighbours share a prefix, which a replica then has in its cache.
            waiting.sort(key=lambda generation: generation.prompt)
            while waiting:
                _on_each(replicas, partial(self._sample, adapter.name, waiting))
            return generations

        try:
            _on_each(replicas, partial(self._load, adapter))
            yield sample
        finally:
            # One that failed a request may still be up, and hold the adapter.
            _on_each(list(self.pool.replicas), partial(unload_published, adapter))
            shutil.rmtree(adapter, ignore_errors=True)

    async def _load(self, adapter: Path, replica: ServerReplica, client: InferenceClient) -> None:
        if any(model.on_vllm for model in await client.served_models()):
            self._on_vllm.add(replica.url)
        await load_published(adapter, replica, client)

    async def _sample(
        self, name: str, waiting: list[Generation], replica: ServerReplica, client: InferenceClient
    ) -> None:
        """Take generations from `waiting` until it is empty. One that fails goes back."""
        errors: list[Exception] = []

        async def work() -> None:
            while waiting and not errors:
                generation = waiting.pop()
                request = self._request(name, generation)
                # With a seed, vLLM samples each sequence apart, and on a CPU it can crash.
                if replica.url not in self._on_vllm:
                    request["seed"] = int(generation.rng.integers(2**31))
                try:
                    reply = await self._complete(client, request)
                    generation.rollouts = rollouts_in(reply, generation.policy_version)
                except UserError as error:
                    waiting.append(generation)
                    errors.append(error)

        largest_group = max((generation.count for generation in waiting), default=1)
        requests = min(max(replica.sequences // largest_group, 1), len(waiting))
        workers = []
        for _ in range(requests):
            workers.append(asyncio.create_task(work()))
            # The replicas take turns, so that a small batch is spread over all of them.
            await asyncio.sleep(0)
        await asyncio.gather(*workers)
        if errors:
            raise errors[0]

    def _request(self, name: str, generation: Generation) -> dict[str, Any]:
        """Every filter is named, or vLLM would take it from the model's generation config."""
        return {
            "model": name,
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

    async def _complete(self, client: InferenceClient, request: dict[str, Any]) -> str:
        try:
            return await client.complete(request | {"priority": self._priority})
        except InferenceError as error:
            if error.status == 404:
                raise InferenceError(f"The server has lost the policy. {error}", 503) from None
            # Some versions refuse a priority unless they schedule by it.
            if error.status != 400 or "priority" not in str(error).lower():
                raise
        self._priority = 0
        return await client.complete(request)


def publish_weights(model: Any, weights: lora.Weights, folder: Path) -> Path:
    """vLLM caches by name and path, so each version gets new ones."""
    make_shared_folder(folder)
    adapter = lora.export(model, weights, folder / f"policy-{uuid.uuid4().hex}")
    share_tree(adapter)
    return adapter


async def load_published(adapter: Path, replica: ServerReplica, client: InferenceClient) -> None:
    folder = Path(replica.served_folder or adapter.parent)
    # What an attempt that was killed has left loaded.
    for loaded, path in (await client.models()).items():
        if Path(path).parent == folder:
            await client.unload_adapter(loaded)
    await client.ensure_adapter(adapter.name, str(folder / adapter.name))


async def unload_published(adapter: Path, replica: ServerReplica, client: InferenceClient) -> None:
    with suppress(InferenceError, TimeoutError):
        await asyncio.wait_for(client.unload_adapter(adapter.name), _UNLOAD_SECONDS)


def _on_each(
    replicas: list[ServerReplica], work: Callable[[ServerReplica, InferenceClient], Awaitable[None]]
) -> None:
    """Do `work` on all replicas at once. One that fails leaves the list, unless it is last."""

    async def on_one(replica: ServerReplica) -> None:
        async with replica.client() as client:
            await work(replica, client)

    async def on_all() -> list[BaseException | None]:
        return await asyncio.gather(*map(on_one, replicas), return_exceptions=True)

    for replica, error in zip([*replicas], asyncio.run(on_all()), strict=True):
        if error is None:
            continue
        if not isinstance(error, InferenceError):
            raise error
        if len(replicas) == 1:
            if _may_pass(error):
                raise Paused("service", f"Sampling is down. {error}") from error
            raise error
        logger.warning("Sampling goes on without %s: %s", replica.url, error)
        replicas.remove(replica)


def _may_pass(error: InferenceError) -> bool:
    if isinstance(error, AdapterRefused):
        return not error.is_permanent
    return error.transient


def rollouts_in(reply: str, policy_version: int = 0) -> list[Rollout]:
    """Read a completion's body. Equal choices become one rollout with a count."""
    try:
        sampled = json.loads(reply)["choices"]
        choices = {tuple(choice["token_ids"]): choice for choice in sampled}
        counts = Counter(tuple(choice["token_ids"]) for choice in sampled)
        rollouts = [
            Rollout(
                tokens,
                tuple(map(float, choice["logprobs"]["token_logprobs"])),
                choice["finish_reason"] == "stop",
                counts[tokens],
                policy_version,
            )
            for tokens, choice in choices.items()
        ]
    except (ValueError, LookupError, TypeError):
        rollouts = []
    if not rollouts or not all(0 < len(one.tokens) == len(one.logprobs) for one in rollouts):
        raise UserError(
            "The model server does not give token ids with their log-probabilities: use vLLM, "
            "or sample in the trainer."
        )
    return rollouts
