"""Embeds texts with the worker's embedder. It loads torch, so only a job imports it."""

from collections.abc import Sequence

import numpy as np

from learning.problems.clustering import Vectors

BATCH_SIZE = 128


def embed(texts: Sequence[str]) -> Vectors:
    """Return a unit vector for each text. A queue's ranking may take its turn between batches."""
    # A worker with nothing to embed is spared the import.
    from webapp.review.ranking import embed_in_turn

    starts = range(0, len(texts), BATCH_SIZE)
    return np.concatenate([embed_in_turn(texts[start : start + BATCH_SIZE]) for start in starts])
