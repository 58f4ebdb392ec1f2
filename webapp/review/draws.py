"""Draws traces at random, from a whole queue or from one of its splits."""

import random

from webapp.review.models import Draw, Queue


def draw_trace(
    *, queue: Queue, pool: list[int], not_to_assign: set[int], split: str = ""
) -> int | None:
    """Draw from the pool until a trace needs a review, and return that one.

    A drawn trace that is already labelled counts as it is. To pass over it would bias the sample.
    With `split`, the pool must hold that split's traces alone.
    """
    drawn_before = set(queue.draws.filter(split=split).values_list("trace", flat=True))
    for trace_id in pool:
        if trace_id in drawn_before and trace_id not in not_to_assign:
            return trace_id

    undrawn = [trace_id for trace_id in pool if trace_id not in drawn_before]
    random.shuffle(undrawn)
    draws = []
    chosen = None
    while undrawn and chosen is None:
        trace_id = undrawn.pop()
        draws.append(Draw(queue=queue, trace_id=trace_id, split=split))
        if trace_id not in not_to_assign:
            chosen = trace_id
    Draw.objects.bulk_create(draws)
    return chosen
