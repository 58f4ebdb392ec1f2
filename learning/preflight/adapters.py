"""Samples a server with and without a throwaway adapter, and compares it with the trainer."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from learning.backends.protocol import Backend, TokenisedExample
from learning.clients.inference import InferenceClient, ServedModel
from learning.models import lora
from learning.preflight.findings import Level, PreflightFinding
from learning.sampling.vllm import ServerReplica, load_published, rollouts_in, unload_published
from learning.types.request import UNFILTERED_SAMPLING

REPLY_TOKENS = 12
_REPLIES = 4
# In nats. Rounding to bfloat16 moves a log-probability by a few hundredths.
_ROUNDING = 0.05
_ROUNDINGS_WITH_AN_ADAPTER = 3
_IGNORED = "It loads an adapter, but answers as the base model does"
_IGNORED_REMEDY = "Check --lora-target-modules, and that this vLLM has LoRA for this architecture."


@dataclass(frozen=True)
class Samples:
    examples: list[TokenisedExample]
    logprobs: list[float]
    """The server's, of all the replies' tokens in a row."""

    def gap_to(self, backend: Backend, weights: lora.Weights) -> float:
        with lora.weights_set_to(backend.model, weights):
            ours = torch.cat(backend.logprobs(self.examples))
        return float((ours - torch.tensor(self.logprobs)).abs().mean())


async def sample_both(
    client: InferenceClient,
    replica: ServerReplica,
    base: ServedModel,
    adapter: Path,
    prompts: Sequence[tuple[int, ...]],
    *,
    greedy: bool = False,
) -> tuple[Samples, Samples]:
    """Return the base's samples and the adapter's.

    Asking for a given text's log-probabilities instead could take a busy server's last memory.
    """
    request = UNFILTERED_SAMPLING | {
        "n": 1 if greedy else _REPLIES,
        "temperature": 0 if greedy else 1,
        "max_tokens": REPLY_TOKENS,
        "logprobs": 0,
        "return_token_ids": True,
    }
    # On a CPU, a seed can crash vLLM.
    if not base.on_vllm:
        request["seed"] = 0
    try:
        await load_published(adapter, replica, client)
        plain = await _sample(client, request | {"model": base.name}, prompts)
        return plain, await _sample(client, request | {"model": adapter.name}, prompts)
    finally:
        await unload_published(adapter, replica, client)


async def _sample(
    client: InferenceClient, request: dict[str, Any], prompts: Sequence[tuple[int, ...]]
) -> Samples:
    asked = (client.complete(request | {"prompt": prompt}) for prompt in prompts)
    samples = Samples([], [])
    for prompt, reply in zip(prompts, await asyncio.gather(*asked), strict=True):
        for rollout in rollouts_in(reply):
            samples.examples.append(TokenisedExample(prompt, rollout.tokens))
            samples.logprobs.extend(rollout.logprobs)
    return samples


def compare_with_trainer(
    backend: Backend, weights: lora.Weights, base: Samples, adapted: Samples, allowed: float
) -> PreflightFinding:
    """`allowed` is the largest mean gap, in nats, that rounding explains."""
    no_adapter = {name: weight * 0 for name, weight in weights.items()}
    base_gap = base.gap_to(backend, no_adapter)
    if not base_gap <= allowed:
        return PreflightFinding(
            Level.FAULT,
            f"It has other weights: its log-probabilities are {base_gap:.2f} from the trainer's.",
            "Serve the same revision of the model. If it is quantised, raise max_mismatch.",
        )
    gap = adapted.gap_to(backend, weights)
    gap_to_base = adapted.gap_to(backend, no_adapter)
    gaps = (
        f"its log-probabilities are {gap:.2f} from the trainer's with the adapter, and "
        f"{gap_to_base:.2f} from those without"
    )
    if gap > max(gap_to_base, _ROUNDING):
        return PreflightFinding(Level.FAULT, f"{_IGNORED}: {gaps}.", _IGNORED_REMEDY)
    if not gap <= allowed + base_gap:
        text = f"It applies only a part of an adapter: {gaps}."
        return PreflightFinding(Level.FAULT, text, _IGNORED_REMEDY)
    if gap > _ROUNDING + _ROUNDINGS_WITH_AN_ADAPTER * base_gap:
        text = f"It may apply only a part of an adapter: {gaps}."
        return PreflightFinding(Level.WARNING, text, _IGNORED_REMEDY)
    return PreflightFinding(Level.PASSED, f"It applies an adapter: {gaps}.")


def compare_with_base(base: Samples, adapted: Samples) -> PreflightFinding:
    """Check what greedy samples can show without the model's weights."""
    if base.examples == adapted.examples:
        pairs = zip(base.logprobs, adapted.logprobs, strict=True)
        if fmean(abs(plain - changed) for plain, changed in pairs) < _ROUNDING:
            return PreflightFinding(Level.FAULT, f"{_IGNORED}.", _IGNORED_REMEDY)
    return PreflightFinding(Level.PASSED, "An adapter changes its answers.")
