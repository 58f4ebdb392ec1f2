"""Compares a few rollouts' sampled log-probabilities with those under other weights."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from learning.backends.loss import kl_penalty
from learning.backends.protocol import Backend, TokenisedExample
from learning.errors import UserError
from learning.models import lora
from learning.training.groups import Group

_PROBED_GROUPS = 2
_PROBED_ROLLOUTS = 4
_GAP_FROM_ROUNDING = 0.02


def kl_divergence(backend: Backend, groups: Sequence[Group], start: lora.Weights) -> float:
    """Return the sampling policy's KL divergence for each token, from the weights `start`."""
    examples, sampled_logprobs = _draw_probes(groups)
    if not examples:
        return 0.0

    start_logprobs = _logprobs_under(start, backend, examples)
    return float(kl_penalty(sampled_logprobs, start_logprobs).mean())


def checked_mismatch(
    backend: Backend, groups: Sequence[Group], server_weights: lora.Weights, limit: float
) -> float:
    """Return the mean gap between a server's log-probabilities and ours, under the same weights.

    Raise if it is over `limit`, or if the server seems to ignore the adapter.
    """
    examples, served_logprobs = _draw_probes(groups)
    if not examples:
        return 0.0

    def gap_under(weights: lora.Weights) -> float:
        difference = _logprobs_under(weights, backend, examples) - served_logprobs
        return float(difference.abs().mean())

    gap = gap_under(server_weights)
    if gap > _GAP_FROM_ROUNDING:
        zeros = {name: weight * 0 for name, weight in server_weights.items()}
        base_gap = gap_under(zeros)
        if base_gap < gap / 2:
            raise UserError(
                "The server samples from the base model, with no adapter: its log-probabilities "
                f"are {gap:.2f} from the adapter's and {base_gap:.2f} from the base's. Check that "
                "it supports LoRA on every linear layer of this model."
            )

    # It is written this way round so that a gap that is not a number fails too.
    if not gap <= limit:
        raise UserError(
            f"The server samples from other weights: its log-probabilities are {gap:.2f} from "
            "the trainer's. Check its base model, revision and quantisation."
        )
    return gap


def _logprobs_under(
    weights: lora.Weights, backend: Backend, examples: list[TokenisedExample]
) -> Tensor:
    with lora.weights_set_to(backend.model, weights):
        return torch.cat(backend.logprobs(examples))


def _draw_probes(groups: Sequence[Group]) -> tuple[list[TokenisedExample], Tensor]:
    """Return the turns of a few rollouts, and the log-probabilities that they were sampled with."""
    rng = np.random.default_rng(0)
    filled_groups = [group for group in groups if group.rollouts]

    examples = []
    logprobs: list[float] = []
    for group in filled_groups[:_PROBED_GROUPS]:
        counts = np.array([rollout.count for rollout in group.rollouts])
        shares = counts / counts.sum()
        for position in rng.choice(len(counts), _PROBED_ROLLOUTS, p=shares):
            for turn in group.rollouts[position].turns:
                example = TokenisedExample(turn.prompt, turn.rollout.tokens, turn.constraint)
                examples.append(example)
                logprobs += turn.rollout.logprobs
    return examples, torch.tensor(logprobs)
