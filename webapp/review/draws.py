"""Draws traces at random, from a whole queue or from one of its splits."""

import random
from collections import Counter

from webapp.review.evaluation_needs import sampling_units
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
    if split:
        undrawn = _with_new_units_last(queue, undrawn, drawn_before)
    draws = []
    chosen = None
    while undrawn and chosen is None:
        trace_id = undrawn.pop()
        draws.append(Draw(queue=queue, trace_id=trace_id, split=split))
        if trace_id not in not_to_assign:
            chosen = trace_id
    Draw.objects.bulk_create(draws)
    return chosen


def _with_new_units_last(queue: Queue, shuffled: list[int], drawn_before: set[int]) -> list[int]:
    """Order traces so that, taken from the end, each sampling unit gives one before any gives two.

    The evidence grows with the number of units. No label sways this order, so it stays fair.
    """
    unit_of = sampling_units(queue.project.traces.filter(pk__in=[*shuffled, *drawn_before]))
    draws_by_unit = Counter(unit_of[trace_id] for trace_id in drawn_before)
    earlier_draws = {}
    for trace_id in shuffled:
        earlier_draws[trace_id] = draws_by_unit[unit_of[trace_id]]
        draws_by_unit[unit_of[trace_id]] += 1
    return sorted(shuffled, key=lambda trace_id: earlier_draws[trace_id], reverse=True)
