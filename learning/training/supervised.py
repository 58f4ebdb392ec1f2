"""The likelihood of given replies, and the gradient that raises it."""

from collections.abc import Sequence

from learning.backends.protocol import Backend, LossSettings, TokenisedExample, TrainingSample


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


def count_reply_tokens(examples: Sequence[TokenisedExample]) -> int:
    """Count the tokens that have a loss. A prompt's have none."""
    return sum(len(example.reply) for example in examples)
