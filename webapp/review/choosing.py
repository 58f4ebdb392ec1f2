"""Chooses the trace of a reviewer's next item, and what the item asks for."""

import random
from dataclasses import dataclass

from webapp.review.draws import draw_trace
from webapp.review.evaluation_needs import (
    drawn_among,
    labels_wanted,
    sampling_units,
    uncorrected_traces,
)
from webapp.review.models import Ask, ItemState, Priority, Queue
from webapp.review.priorities import pool_of, splits_of, verdicts_by, waiting_traces
from webapp.traces.models import Source, Split


@dataclass(frozen=True)
class Offer:
    """What the one who takes an item is ready to give."""

    source: Source = Source.REVIEWER
    corrections: bool = True
    """Whether they correct wrong training replies, or only flag them."""
    split: Split | None = None
    """The split that they want to label. The random share may still give another."""


@dataclass(frozen=True)
class Pick:
    """A trace to review."""

    trace_id: int
    at_random: bool = False
    asks: str = ""
    is_flagged: bool = False
    """Whether it has a bad flag already, and lacks only the correction."""


def by_chance(percent: int) -> bool:
    return 100 * random.random() < percent


class Chooser:
    """Chooses one trace from a queue. Use it under the project's lock."""

    def __init__(self, queue: Queue, reviewer: str, offer: Offer, unavailable: set[int]) -> None:
        self._queue = queue
        self._reviewer = reviewer
        self._offer = offer
        self._pool = pool_of(queue)
        self._uncorrected = set[int]()
        if queue.priority == Priority.INFORMATIVE:
            self._uncorrected = uncorrected_traces(queue.project, self._pool)
        self._unavailable = unavailable | self._finished_traces()

    def _finished_traces(self) -> set[int]:
        """Return the traces that this reviewer is done with. A flag may still need a correction."""
        queue = self._queue
        items = queue.items.filter(reviewer=self._reviewer).exclude(state=ItemState.RESERVED)
        finished = set(items.values_list("trace", flat=True))
        if self._offer.source != Source.REVIEWER:
            finished.update(verdicts_by(queue.project, self._offer.source, self._pool))
        asked_to_correct = items.filter(asks=Ask.CORRECTION).values_list("trace", flat=True)
        return (finished - self._uncorrected).union(asked_to_correct)

    def choose(self) -> Pick | None:
        """Return the most urgent trace or, for the queue's random share, a random one."""
        queue = self._queue
        waiting = waiting_traces(queue, self._pool, corrections=self._offer.corrections)
        available = [pk for pk in waiting if pk not in self._unavailable]
        if not available:
            return None
        if queue.priority == Priority.INFORMATIVE:
            return self._choose_informative(available)

        drawn = self._draw_for_random_share() if queue.is_blind else None
        return Pick(drawn or available[0], at_random=drawn is not None)

    def _choose_informative(self, available: list[int]) -> Pick | None:
        split_of = splits_of(self._queue.project, self._pool)
        available_in = {split: [pk for pk in available if split_of[pk] == split] for split in Split}
        for split in self._splits_in_turn(available_in):
            if not available_in[split]:
                continue

            if split == Split.TRAIN:
                drawn = self._draw_for_random_share()
            elif awaiting := self._awaiting_correction(available_in[split], split):
                drawn = max(awaiting)
            else:
                # A picked label would flatter a challenger, so these splits are only ever drawn.
                drawn = self._draw([pk for pk in self._pool if split_of[pk] == split], split)
            trace_id = drawn or available_in[split][0]
            asks = self._ask_about(trace_id, split_of[trace_id])
            is_flagged = trace_id in self._uncorrected
            return Pick(trace_id, at_random=drawn is not None, asks=asks, is_flagged=is_flagged)
        return None

    def _awaiting_correction(self, available: list[int], split: Split) -> set[int]:
        """Return the sample's failures that lack a right answer, and so leave it biased."""
        return drawn_among(self._queue.project, self._uncorrected.intersection(available), split)

    def _splits_in_turn(self, available_in: dict[Split, list[int]]) -> list[Split]:
        """Return the splits to take from, in order. One that lacks labels gets every other item."""
        if self._offer.split:
            return [self._offer.split]

        usual = [Split.TRAIN, Split.HELD_OUT, Split.VALIDATION]
        items = self._queue.items.filter(reviewer=self._reviewer).order_by("pk")
        if items.values_list("trace__split", flat=True).last() != Split.TRAIN:
            return usual

        held_out = self._queue.project.traces.filter(pk__in=available_in[Split.HELD_OUT])
        wanted = labels_wanted(self._queue, set(sampling_units(held_out).values()))
        lacking = [
            split
            for split in usual[1:]
            if wanted.in_split(split) or self._awaiting_correction(available_in[split], split)
        ]
        return sorted(lacking, key=wanted.in_split, reverse=True) + usual

    def _ask_about(self, trace_id: int, split: str) -> Ask:
        """Ask for a correction wherever a flag would probably leave the right answer unknown."""
        if split != Split.TRAIN:
            return Ask.CORRECTION
        if not self._offer.corrections or trace_id in self._queue.ranked.probably_right:
            return Ask.FLAG
        return Ask.CORRECTION

    def _draw_for_random_share(self) -> int | None:
        return self._draw(self._pool) if by_chance(self._queue.random_percent) else None

    def _draw(self, pool: list[int], split: str = "") -> int | None:
        reviewed = verdicts_by(self._queue.project, Source.REVIEWER, pool)
        not_to_assign = self._unavailable | (set(reviewed) - self._uncorrected)
        return draw_trace(queue=self._queue, pool=pool, not_to_assign=not_to_assign, split=split)
