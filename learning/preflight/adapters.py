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
from learning.sampling.vllm import ServerReplica, load_published, parse_rollouts, unload_published
from learning.types.request import UNFILTERED_SAMPLING

REPLY_TOKENS = 12
_REPLIES_PER_PROMPT = 4
# This is in nats. Rounding to bfloat16 moves a log-probability by a few hundredths.
_ROUNDING_GAP = 0.05
# An adapter magnifies the rounding that the base model shows, by up to this factor.
_ADAPTER_ROUNDING_FACTOR = 3
_IGNORED = "It loads an adapter, but answers as the base model does"
_IGNORED_REMEDY = "Check --lora-target-modules, and that this vLLM has LoRA for this architecture."


@dataclass(frozen=True)
class Samples:
    """Replies that a server has sampled."""

    examples: list[TokenisedExample]
    logprobs: list[float]
    """The server's log-probabilities of all the replies' tokens, in one row."""

    def gap_to(self, backend: Backend, weights: lora.Weights) -> float:
        """Return the mean distance from the trainer's log-probabilities under these weights."""
        with lora.weights_set_to(backend.model, weights):
            trainer_logprobs = torch.cat(backend.logprobs(self.examples))
        differences = trainer_logprobs - torch.tensor(self.logprobs)
        return float(differences.abs().mean())


async def sample_both(
    client: InferenceClient,
    replica: ServerReplica,
    base: ServedModel,
    adapter: Path,
    prompts: Sequence[tuple[int, ...]],
    *,
    greedy: bool = False,
) -> tuple[Samples, Samples]:
    """Return the base model's samples, and then the adapter's.

    Asking for a given text's log-probabilities instead could take a busy server's last memory.
    """
    request = UNFILTERED_SAMPLING | {
        "n": 1 if greedy else _REPLIES_PER_PROMPT,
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
        base_samples = await _sample(client, request | {"model": base.name}, prompts)
        adapter_samples = await _sample(client, request | {"model": adapter.name}, prompts)
    finally:
        await unload_published(adapter, replica, client)
    return base_samples, adapter_samples


async def _sample(
    client: InferenceClient, request: dict[str, Any], prompts: Sequence[tuple[int, ...]]
) -> Samples:
    pending = [client.complete(request | {"prompt": prompt}) for prompt in prompts]
    replies = await asyncio.gather(*pending)

    samples = Samples(examples=[], logprobs=[])
    for prompt, reply in zip(prompts, replies, strict=True):
        for rollout in parse_rollouts(reply):
            samples.examples.append(TokenisedExample(prompt, rollout.tokens))
            samples.logprobs.extend(rollout.logprobs)
    return samples


def compare_with_trainer(
    backend: Backend, weights: lora.Weights, base: Samples, adapted: Samples, allowed_gap: float
) -> PreflightFinding:
    """Check that the server has the trainer's base model, and applies all of the adapter.

    `allowed_gap` is the largest mean gap, in nats, that rounding explains.
    """
    zero_weights = {name: weight * 0 for name, weight in weights.items()}
    base_gap = base.gap_to(backend, zero_weights)
    # Comparisons with `allowed_gap` are negated, so that a gap of NaN fails too.
    if not base_gap <= allowed_gap:
        return PreflightFinding(
            Level.FAULT,
            f"It has other weights: its log-probabilities are {base_gap:.2f} from the trainer's.",
            "Serve the same revision of the model. If it is quantised, raise max_mismatch.",
        )

    gap = adapted.gap_to(backend, weights)
    gap_to_base = adapted.gap_to(backend, zero_weights)
    gaps = (
        f"its log-probabilities are {gap:.2f} from the trainer's with the adapter, and "
        f"{gap_to_base:.2f} from those without"
    )
    if gap > max(gap_to_base, _ROUNDING_GAP):
        return PreflightFinding(Level.FAULT, f"{_IGNORED}: {gaps}.", _IGNORED_REMEDY)
    if not gap <= allowed_gap + base_gap:
        text = f"It applies only a part of an adapter: {gaps}."
        return PreflightFinding(Level.FAULT, text, _IGNORED_REMEDY)
    if gap > _ROUNDING_GAP + _ADAPTER_ROUNDING_FACTOR * base_gap:
        text = f"It may apply only a part of an adapter: {gaps}."
        return PreflightFinding(Level.WARNING, text, _IGNORED_REMEDY)
    return PreflightFinding(Level.PASSED, f"It applies an adapter: {gaps}.")


def compare_with_base(base: Samples, adapted: Samples) -> PreflightFinding:
    """Check that the adapter changes greedy samples. This needs none of the model's weights."""
    if base.examples == adapted.examples:
        pairs = zip(base.logprobs, adapted.logprobs, strict=True)
        mean_change = fmean(abs(before - after) for before, after in pairs)
        if mean_change < _ROUNDING_GAP:
            return PreflightFinding(Level.FAULT, f"{_IGNORED}.", _IGNORED_REMEDY)
    return PreflightFinding(Level.PASSED, "An adapter changes its answers.")
