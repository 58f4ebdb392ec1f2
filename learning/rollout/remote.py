"""Rollouts from vLLM, or the built-in server, under the adapter that is being trained."""

import asyncio
import json
import shutil
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from learning.errors import Paused, UserError
from learning.models import lora
from learning.rollout.generation import Generation
from learning.serving.client import InferenceClient, InferenceError
from learning.types import Rollout
from learning.types.request import UNFILTERED_SAMPLING

_AT_ONCE, _BEHIND_LIVE_TRAFFIC = 8, 100
_ON_POLICY = {"temperature": 1} | UNFILTERED_SAMPLING


@dataclass
class RemoteSampler:
    url: str
    folder: Path
    """For this run alone."""
    api_key: str = field(default="", repr=False)
    served_folder: str = ""
    """Where the server sees `folder`, if not at the same path."""
    guarded: bool = False
    _priority: int = _BEHIND_LIVE_TRAFFIC

    def publish(self, model: Any) -> Path:
        """vLLM caches by name and path, so each version gets new ones."""
        return lora.export(model, lora.snapshot(model), self.folder / f"policy-{uuid.uuid4().hex}")

    @contextmanager
    def serving(self, adapter: Path) -> Iterator[None]:
        """`sample` works inside it, as often as episodes need. It deletes the adapter."""
        try:
            self._run(partial(self._load, adapter))
            try:
                yield
            finally:
                with suppress(UserError):
                    self._run(lambda client: client.unload_adapter(adapter.name))
        finally:
            shutil.rmtree(adapter, ignore_errors=True)

    def sample(self, adapter: Path, stops: frozenset[int], asked: Sequence[Generation]) -> None:
        """Fill in each generation's rollouts, and take away its constraint.

        vLLM's masks are not ours, so the gradient of rollouts sampled under them would be wrong.
        """
        for generation in asked:
            generation.constraint = None
        self._run(partial(self._sample, adapter, stops, asked))

    def _run(self, work: Callable[[InferenceClient], Awaitable[None]]) -> None:
        async def connected() -> None:
            async with InferenceClient(self.url, self.api_key, guarded=self.guarded) as client:
                await work(client)

        try:
            asyncio.run(connected())
        except InferenceError as error:
            cause = error.__cause__ if isinstance(error.__cause__, InferenceError) else error
            # vLLM answers 500 to an adapter that it can never load.
            if cause.transient and (cause is error or cause.status != 500):
                raise Paused("service", f"Sampling is down. {error}") from error
            raise

    async def _load(self, adapter: Path, client: InferenceClient) -> None:
        folder = Path(self.served_folder or self.folder)
        # What an attempt that was killed has left loaded.
        for name, path in (await client.models()).items():
            if Path(path or "").parent == folder:
                await client.unload_adapter(name)
        await client.ensure_adapter(adapter.name, str(folder / adapter.name))

    async def _sample(
        self,
        adapter: Path,
        stops: frozenset[int],
        asked: Sequence[Generation],
        client: InferenceClient,
    ) -> None:
        slots = asyncio.Semaphore(_AT_ONCE)

        async def fill(generation: Generation) -> None:
            request = _ON_POLICY | {
                "model": adapter.name,
                "prompt": generation.prompt,
                "n": generation.count,
                "max_tokens": generation.max_tokens,
                "seed": int(generation.rng.integers(2**31)),
                "stop_token_ids": sorted(stops),
                "stop": generation.stop.strings if generation.stop else [],
                "return_token_ids": True,
                "logprobs": 0,
            }
            async with slots:
                generation.rollouts = _rollouts(await self._complete(client, request), generation)

        results = await asyncio.gather(*map(fill, asked), return_exceptions=True)
        for error in filter(None, results):
            raise error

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


def _rollouts(reply: str, generation: Generation) -> list[Rollout]:
    try:
        choices = {tuple(it["token_ids"]): it for it in json.loads(reply)["choices"]}
        counts = Counter(tuple(it["token_ids"]) for it in json.loads(reply)["choices"])
        rollouts = [
            Rollout(
                tokens,
                tuple(map(float, choice["logprobs"]["token_logprobs"])),
                choice["finish_reason"] == "stop",
                counts[tokens],
                generation.policy_version,
            )
            for tokens, choice in choices.items()
        ]
    except (ValueError, LookupError, TypeError):
        rollouts = []
    if not rollouts or not all(0 < len(it.tokens) == len(it.logprobs) for it in rollouts):
        raise UserError(
            "The model server does not give token ids with their log-probabilities: use vLLM, "
            "or sample in the trainer."
        )
    return rollouts
