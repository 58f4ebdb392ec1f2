"""Measures how alike the replies to different tasks are."""

import math
from collections import defaultdict
from collections.abc import Sequence

from learning.rewards.check import words_of

WordVector = dict[str, float]


def mean_word_vector(replies: Sequence[tuple[str, int]]) -> WordVector:
    """Return the mean of the replies, each taken as a unit vector over its distinct words.

    Each reply comes with the number of times that it was sampled.
    """
    mean: WordVector = defaultdict(float)
    total = sum(count for _, count in replies)
    for text, count in replies:
        words = sorted(set(words_of(text))) or [""]
        weight = count / total / math.sqrt(len(words))
        for word in words:
            mean[word] += weight
    return mean


def mean_similarity(task_vectors: Sequence[WordVector]) -> float:
    """Return the mean cosine between replies to different tasks, from each task's mean vector."""
    task_count = len(task_vectors)
    if task_count < 2:
        return 0.0

    summed: WordVector = defaultdict(float)
    for vector in task_vectors:
        for word, weight in vector.items():
            summed[word] += weight

    # The square of the sum holds every pair's product, and each task's product with itself.
    all_products = _squared_length(summed)
    own_products = sum(weight**2 for vector in task_vectors for weight in vector.values())
    pair_count = task_count * (task_count - 1)
    return (all_products - own_products) / pair_count


def _squared_length(vector: WordVector) -> float:
    return sum(weight**2 for weight in vector.values())
