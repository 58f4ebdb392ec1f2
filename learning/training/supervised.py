"""The likelihood of given replies, and the gradient that raises it."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from learning.backends.protocol import Backend, LossSettings, TokenisedExample, TrainingSample
from learning.models.chat import TemplateRefusal
from learning.training.tokenising import Tokeniser
from learning.types import Task

_LIKELIHOODS_AT_ONCE = 256


def compute_gradients(backend: Backend, examples: Sequence[TokenisedExample]) -> float:
    """Set the adapter's gradients, and return the loss, a mean over the replies' tokens."""
    tokens = count_reply_tokens(examples)
    samples = [TrainingSample(example, weight=1 / tokens) for example in examples]
    return backend.compute_gradients(samples, LossSettings())


def mean_loss(backend: Backend, examples: Sequence[TokenisedExample]) -> float:
    """Return the same loss without computing its gradients."""
    log_likelihood = sum(log_likelihoods(backend, examples))
    tokens = count_reply_tokens(examples)
    return -log_likelihood / max(tokens, 1)


def log_likelihoods(backend: Backend, examples: Sequence[TokenisedExample]) -> list[float]:
    """Return the log-probability of each example's whole reply."""
    return [float(logprobs.sum()) for logprobs in backend.logprobs(examples)]


def reply_likelihoods(backend: Backend, tokeniser: Tokeniser, tasks: Sequence[Task]) -> list[float]:
    """Return the policy's chance of each task's right reply, or else of its recorded one.

    The chance is 0 where the template refuses the task.
    """
    chances = np.zeros(len(tasks))
    for start in range(0, len(tasks), _LIKELIHOODS_AT_ONCE):
        positions = []
        examples = []
        for position, task in enumerate(tasks[start : start + _LIKELIHOODS_AT_ONCE], start):
            reply = task.reference.reply or task.recorded_reply
            with suppress(TemplateRefusal):
                examples.append(tokeniser.example(task.prompt, reply))
                positions.append(position)
        chances[positions] = np.exp(log_likelihoods(backend, examples))
    return [float(chance) for chance in chances]


def count_reply_tokens(examples: Sequence[TokenisedExample]) -> int:
    """Count the tokens that have a loss. A prompt's have none."""
    return sum(len(example.reply) for example in examples)
