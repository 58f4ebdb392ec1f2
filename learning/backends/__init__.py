"""Backends, which give log-probabilities and gradients for batches of sequences."""
