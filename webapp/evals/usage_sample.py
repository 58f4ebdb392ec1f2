"""Reads latency, cost and tokens from a period's traces, or from a random sample if it has many."""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate, islice

from learning.types.usage import reported_amount
from webapp.projects.models import Project
from webapp.traces.models import Trace
from webapp.traces.periods import pk_ranges_during

_COLUMNS = ("pk", "project", "model", "timestamp", "calls__latency_ms", "calls__usage")
_BATCH_SIZE = 250
# An agent's trace has many calls, so a sample of those ends sooner.
_CALLS_PER_SAMPLED_TRACE = 3
# The keys of more traces than this are guessed, since listing them would take too long.
_MAX_LISTED_TRACES = 20_000
_GUESSES_PER_SAMPLED_TRACE = 20


@dataclass
class TraceUsage:
    """What one trace's calls reported. Cost and tokens are None if no call reported them."""

    model: str
    timestamp: datetime
    latencies_ms: list[int] = field(default_factory=list)
    cost: float | None = None
    tokens: float | None = None

    def add_call(self, latency_ms: int | None, usage: dict[str, object]) -> None:
        if latency_ms is not None:
            self.latencies_ms.append(latency_ms)
        cost = reported_amount(usage, "cost")
        if cost is not None:
            self.cost = (self.cost or 0) + cost
        for name in ("prompt_tokens", "completion_tokens"):
            if tokens := reported_amount(usage, name):
                self.tokens = (self.tokens or 0) + tokens


def sample_usage(
    project: Project,
    *,
    models: Sequence[str],
    since: datetime,
    until: datetime,
    population: int,
    size: int,
) -> list[TraceUsage]:
    """Return about `size` of these models' traces in the period, which number `population`."""
    # With a fixed seed, a reload shows the same figures for as long as no trace arrives.
    chance = random.Random(project.pk)
    if population <= _MAX_LISTED_TRACES:
        traces = project.traces.filter(model__in=models, timestamp__gte=since, timestamp__lt=until)
        listed = sorted(traces.values_list("pk", flat=True))
        chance.shuffle(listed)
        pks = iter(listed)
    else:
        ranges = pk_ranges_during(project, since, until)
        pks = _guess_pks(ranges, _GUESSES_PER_SAMPLED_TRACE * size, chance)

    sample: list[TraceUsage] = []
    calls_read = 0
    while batch_pks := list(islice(pks, _BATCH_SIZE)):
        batch: dict[int, TraceUsage] = {}
        # The other conditions are checked here, or a planner might prefer their index to the keys.
        rows = Trace.objects.filter(pk__in=batch_pks).values_list(*_COLUMNS)
        for pk, owner, model, timestamp, latency_ms, usage in rows:
            if owner == project.pk and model in models and since <= timestamp < until:
                if pk not in batch:
                    batch[pk] = TraceUsage(model, timestamp)
                batch[pk].add_call(latency_ms, usage or {})
                calls_read += 1

        sample += batch.values()
        if len(sample) >= size or calls_read >= _CALLS_PER_SAMPLED_TRACE * size:
            break
    return sample


def _guess_pks(ranges: list[range], count: int, chance: random.Random) -> Iterator[int]:
    """Draw distinct keys from the ranges. Some will be of other projects or periods, or of none."""
    offsets = [0, *accumulate(map(len, ranges))]
    total = offsets[-1]
    drawn: set[int] = set()
    while len(drawn) < min(count, total):
        position = chance.randrange(total)
        if position not in drawn:
            drawn.add(position)
            number = bisect_right(offsets, position) - 1
            yield ranges[number][position - offsets[number]]
