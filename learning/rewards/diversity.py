"""Measures how alike the replies to different tasks are."""

import math
from collections import defaultdict
from collections.abc import Sequence

from learning.rewards.check import words_of


def wording(replies: Sequence[tuple[str, int]]) -> dict[str, float]:
    """The mean of the replies' words as unit vectors. Each reply comes with its count."""
    mean = defaultdict[str, float](float)
    total = sum(count for _, count in replies)
    for text, count in replies:
        for word in (words := sorted(set(words_of(text))) or [""]):
            mean[word] += count / total / math.sqrt(len(words))
    return mean


def sameness(tasks: Sequence[dict[str, float]]) -> float:
    """The mean cosine between replies to different tasks, from each task's `wording`."""
    total = defaultdict[str, float](float)
    for word, share in (pair for task in tasks for pair in task.items()):
        total[word] += share
    alone = sum(share**2 for task in tasks for share in task.values())
    pairs = len(tasks) * (len(tasks) - 1)
    return (sum(share**2 for share in total.values()) - alone) / pairs if pairs else 0.0
