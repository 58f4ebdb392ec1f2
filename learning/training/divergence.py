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
_ROUNDING = 0.02


def kl_from(backend: Backend, groups: Sequence[Group], start: lora.Weights) -> float:
    """Return the KL divergence for each token, from the policy with the weights `start`."""
    examples, sampled = _some_rollouts(groups)
    if not examples:
        return 0.0
    return float(kl_penalty(sampled, _logprobs_under(start, backend, examples)).mean())


def checked_mismatch(
    backend: Backend, groups: Sequence[Group], published: lora.Weights, most: float
) -> float:
    """Return the mean gap between a server's log-probabilities and ours, under the same weights."""
    examples, served = _some_rollouts(groups)
    if not examples:
        return 0.0

    def gap(weights: lora.Weights) -> float:
        return float((_logprobs_under(weights, backend, examples) - served).abs().mean())

    ours = gap(published)
    if ours > _ROUNDING:
        base = gap({name: weight * 0 for name, weight in published.items()})
        if base < ours / 2:
            raise UserError(
                f"The server samples from the base model, with no adapter: its log-probabilities "
                f"are {ours:.2f} from the adapter's and {base:.2f} from the base's. Check that it "
                "supports LoRA on every linear layer of this model."
            )
    if not ours <= most:
        raise UserError(
            f"The server samples from other weights: its log-probabilities are {ours:.2f} from "
            "the trainer's. Check its base model, revision and quantisation."
        )
    return ours


def _logprobs_under(
    weights: lora.Weights, backend: Backend, examples: list[TokenisedExample]
) -> Tensor:
    with lora.weights_set_to(backend.model, weights):
        return torch.cat(backend.logprobs(examples))


def _some_rollouts(groups: Sequence[Group]) -> tuple[list[TokenisedExample], Tensor]:
    rng = np.random.default_rng(0)
    examples = []
    logprobs: list[float] = []
    for group in [group for group in groups if group.rollouts][:_PROBED_GROUPS]:
        counts = np.array([member.rollout.count for member in group.rollouts])
        for drawn in rng.choice(len(counts), _PROBED_ROLLOUTS, p=counts / counts.sum()):
            for turn in group.rollouts[drawn].turns:
                examples.append(TokenisedExample(turn.prompt, turn.rollout.tokens, turn.constraint))
                logprobs += turn.rollout.logprobs
    return examples, torch.tensor(logprobs)
