"""The overview page's metrics over time and by model: pass rate, traffic, latency and cost."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import fmean, median
from urllib.parse import urlencode

import numpy as np
from django.utils import timezone

from learning.stats.intervals import Z_95
from webapp.evals.counting import count_between, models_between
from webapp.evals.models import Rule
from webapp.evals.pass_rates import VerdictCounts
from webapp.evals.usage_sample import TraceUsage, sample_usage
from webapp.projects.models import Project
from webapp.traces.filters import NO_MODEL
from webapp.traces.models import Verdict
from webapp.traces.periods import pk_ranges_during

_SAMPLE_SIZE = 2000
# With more traces than this, counting them takes most of the page's time, and the sample is cut.
_MANY_TRACES = 100_000
_SAMPLE_SIZE_OF_MANY = 1000
_MIN_SAMPLE_OF_A_TOTAL = 3
_MAX_PLOTTED_MODELS = 8
_MAX_COUNTED_MODELS = 100
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class Point:
    """One metric of one model, in the hour or day from `start`."""

    model: str
    start: datetime
    value: float | None
    """It is None where nothing was measured, and the line has a gap."""
    count: int
    query: str
    """The filter that lists its traces. It is empty if there are none."""
    margin: float = 0
    """Half the 95% interval of a total that is estimated from a sample."""


@dataclass(frozen=True)
class TimeSeries:
    """The plots of a period, and what they rest on."""

    plots: dict[str, list[Point]]
    """The points of each plot, by its title."""
    traces: int
    sampled_traces: int
    """How many of the traces were read for latency, cost and tokens."""
    has_other_models: bool
    verdicts: VerdictCounts
    """The rule's verdicts on the plotted traces."""


@dataclass(frozen=True)
class _Bucket:
    """One model's traffic in one hour or day."""

    model: str
    start: datetime
    traces: int
    query: str
    sample: list[TraceUsage]

    def point(self, value: float | None, count: int) -> Point:
        return Point(self.model, self.start, value, count, self.query)


def end_of_plots() -> datetime:
    """Return the time after which a trace is not plotted, since it would stretch the axis."""
    return timezone.now() + _CLOCK_SKEW


def count_traces_after(project: Project, moment: datetime) -> int:
    """Count the later traces, without reading the stretches that have none."""
    ranges = pk_ranges_during(project, since=moment, until=None)
    return sum(
        project.traces.filter(pk__gte=pks.start, pk__lt=pks.stop, timestamp__gt=moment).count()
        for pks in ranges
    )


def time_series(
    project: Project,
    rule: Rule | None,
    since: datetime,
    step: timedelta,
    sample_factor: int = 1,
) -> TimeSeries:
    """Return the plots of the busiest models. Counts and pass rates are exact.

    The rest is read from a sample, whose usual size is multiplied by `sample_factor`.
    """
    edges = _edges(since, step)
    counts_by_model = {
        model: count_between(project.traces.filter(model=model), edges)
        for model in models_between(project, since, edges[-1], limit=_MAX_COUNTED_MODELS)
    }
    busiest_first = sorted(counts_by_model, key=lambda model: -sum(counts_by_model[model]))
    counts = {model: counts_by_model[model] for model in busiest_first[:_MAX_PLOTTED_MODELS]}
    traces = sum(map(sum, counts.values()))

    sample = sample_usage(
        project,
        models=list(counts),
        since=since,
        until=edges[-1],
        population=traces,
        size=sample_factor * (_SAMPLE_SIZE_OF_MANY if traces > _MANY_TRACES else _SAMPLE_SIZE),
    )
    buckets = _buckets(counts, edges, step, sample)

    plots = {}
    verdicts = []
    if rule:
        verdicts = _count_verdicts(rule, buckets, edges)
        pairs = zip(buckets, verdicts, strict=True)
        plots["Passed, %"] = [_pass_rate(rule, bucket, counted) for bucket, counted in pairs]
    plots["Traces"] = [bucket.point(bucket.traces, bucket.traces) for bucket in buckets]
    plots["Median latency, ms"] = [_median_latency(bucket) for bucket in buckets]
    if any(trace.cost is not None for trace in sample):
        plots["Cost, as reported"] = [
            _total(bucket, [trace.cost for trace in bucket.sample]) for bucket in buckets
        ]
    elif any(trace.tokens for trace in sample):
        plots["Tokens"] = [
            _total(bucket, [trace.tokens for trace in bucket.sample]) for bucket in buckets
        ]

    return TimeSeries(
        plots={
            title: points
            for title, points in plots.items()
            if any(point.value is not None for point in points)
        },
        traces=traces,
        sampled_traces=len(sample),
        has_other_models=len(counts) < len(counts_by_model),
        verdicts=VerdictCounts(
            passed=sum(counted.passed for counted in verdicts),
            failed=sum(counted.failed for counted in verdicts),
        ),
    )


def _edges(since: datetime, step: timedelta) -> list[datetime]:
    """Return the start of each hour or day, and then the end of the last."""
    until = end_of_plots()
    edges = [since]
    while edges[-1] < until:
        edges.append(min(edges[-1] + step, until))
    return edges


def _buckets(
    counts: dict[str, list[int]],
    edges: list[datetime],
    step: timedelta,
    sample: list[TraceUsage],
) -> list[_Bucket]:
    """Return a bucket for each model and each hour or day, also for those with no traffic."""
    sampled = defaultdict[tuple[str, int], list[TraceUsage]](list)
    for trace in sample:
        position = (trace.timestamp - edges[0]) // step
        sampled[trace.model, position].append(trace)

    now = timezone.now()
    buckets = []
    for model in sorted(counts):
        for position, traces in enumerate(counts[model]):
            start = edges[position]
            if start > now and not traces:
                continue
            query = _query(model, start, end=edges[position + 1]) if traces else ""
            buckets.append(_Bucket(model, start, traces, query, sampled[model, position]))
    return buckets


def _query(model: str, start: datetime, end: datetime) -> str:
    last_moment = end - timedelta(microseconds=1)
    conditions = {
        "since": start.isoformat(),
        "until": last_moment.isoformat(),
        "model": model or NO_MODEL,
    }
    return urlencode(conditions)


def _count_verdicts(
    rule: Rule, buckets: list[_Bucket], edges: list[datetime]
) -> list[VerdictCounts]:
    """Return the rule's verdicts in each of the buckets."""
    counts = {}
    for model in {bucket.model for bucket in buckets}:
        # The days before a model's first trace, and after its last, need no counting.
        starts = [bucket.start for bucket in buckets if bucket.model == model and bucket.traces]
        if not starts:
            continue
        in_use = edges[edges.index(starts[0]) : edges.index(starts[-1]) + 2]
        evaluations = rule.evaluations.filter(model=model)
        passed = count_between(evaluations.filter(verdict=Verdict.GOOD), in_use)
        failed = count_between(evaluations.filter(verdict=Verdict.BAD), in_use)
        for position, start in enumerate(in_use[:-1]):
            counts[model, start] = VerdictCounts(passed[position], failed[position])
    return [counts.get((bucket.model, bucket.start), VerdictCounts(0, 0)) for bucket in buckets]


def _pass_rate(rule: Rule, bucket: _Bucket, counted: VerdictCounts) -> Point:
    judged = counted.passed + counted.failed
    if not judged:
        return bucket.point(None, 0)
    query = f"{bucket.query}&{urlencode({'score': rule.score_name})}"
    return Point(bucket.model, bucket.start, 100 * counted.passed / judged, judged, query)


def _median_latency(bucket: _Bucket) -> Point:
    latencies = [latency for trace in bucket.sample for latency in trace.latencies_ms]
    return bucket.point(median(latencies) if latencies else None, len(latencies))


def _total(bucket: _Bucket, amounts: list[float | None]) -> Point:
    """Scale the sum over a bucket's sample up to all its traces. `amounts` has one for each."""
    reported = sum(amount is not None for amount in amounts)
    if not reported:
        return bucket.point(None if bucket.traces else 0, 0)

    values = [amount or 0 for amount in amounts]
    if len(values) >= bucket.traces:
        return bucket.point(sum(values), reported)
    if len(values) < _MIN_SAMPLE_OF_A_TOTAL:
        return bucket.point(None, 0)

    share_unread = 1 - len(values) / bucket.traces
    standard_error = float(np.std(values, ddof=1)) * math.sqrt(share_unread / len(values))
    point = bucket.point(bucket.traces * fmean(values), reported)
    return replace(point, margin=bucket.traces * Z_95 * standard_error)
