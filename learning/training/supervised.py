"""The likelihood of given replies, and the gradient that raises it."""

from collections.abc import Sequence

from learning.backends.protocol import Backend, LossSettings, TokenisedExample, TrainingSample


def compute_gradients(backend: Backend, examples: Sequence[TokenisedExample]) -> float:
    """Return the loss, which is a mean over the replies' tokens."""
    tokens = sum(len(example.reply) for example in examples)
    samples = [TrainingSample(example, weight=1 / tokens) for example in examples]
    return backend.compute_gradients(samples, LossSettings())


def log_likelihoods(backend: Backend, examples: Sequence[TokenisedExample]) -> list[float]:
    """Return the log-probability of each example's whole reply."""
    return [float(logprobs.sum()) for logprobs in backend.logprobs(examples)]
