"""The overview page's metrics over time and by model: pass rate, traffic, latency and cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean, median
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.utils import timezone

from learning.types.usage import reported_amount
from webapp.evals.models import Rule
from webapp.projects.models import Project
from webapp.traces.models import Call, Trace
from webapp.traces.periods import pk_ranges_during

MAX_TRACES = 20_000
_MAX_MODELS = 8
_CLOCK_SKEW = timedelta(hours=1)

_PASSED = "Passed, %"
_TRACES = "Traces"
_LATENCY = "Median latency, ms"
_COST = "Cost, as reported"
_TOKENS = "Tokens"

_Bucket = tuple[str, datetime]
"""A model, and the start of an hour or a day."""


@dataclass(frozen=True)
class Point:
    """One metric of one model, in the hour or day from `start`."""

    model: str
    start: datetime
    value: float
    count: int
    query: str
    """The filter that lists its traces."""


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
) -> dict[str, list[Point]]:
    """Return the points of each plot, by its title. Only the busiest models are included."""
    in_period = project.traces.filter(timestamp__range=(since, end_of_plots()))
    traces = in_period.order_by("-pk")[:MAX_TRACES]
    buckets: dict[int, _Bucket] = {}
    for pk, timestamp, model in traces.values_list("pk", "timestamp", "model"):
        steps = (timestamp - since) // step
        buckets[pk] = (model, since + steps * step)
    traces_by_model = Counter(model for model, _ in buckets.values())
    busiest_models = {model for model, _ in traces_by_model.most_common(_MAX_MODELS)}

    values_by_plot: dict[str, dict[_Bucket, list[float]]] = defaultdict(lambda: defaultdict(list))
    for title, trace_pk, value in _observations(traces, list(buckets), rule):
        if trace_pk not in buckets or value is None:
            continue
        model, start = buckets[trace_pk]
        if model in busiest_models:
            values_by_plot[title][model, start].append(value)
    if _COST in values_by_plot:
        values_by_plot.pop(_TOKENS, None)

    series: dict[str, list[Point]] = {}
    for title, values_by_bucket in values_by_plot.items():
        series[title] = []
        for (model, start), values in sorted(values_by_bucket.items()):
            end = start + step - timedelta(microseconds=1)
            conditions = {"since": start.isoformat(), "until": end.isoformat(), "model": model}
            if rule and title == _PASSED:
                conditions["score"] = rule.score_name
            point = Point(
                model=model,
                start=start,
                value=_aggregate(title, values),
                count=len(values),
                query=urlencode(conditions),
            )
            series[title].append(point)
    return series


def _observations(
    traces: "QuerySet[Trace]",
    trace_pks: list[int],
    rule: Rule | None,
) -> Iterator[tuple[str, int, float | None]]:
    """Yield a plot's title, a trace's key and a value, which is None if it was not reported."""
    if rule:
        oldest_pk = min(trace_pks, default=0)
        scored = rule.evaluations.filter(trace__gte=oldest_pk).exclude(verdict="")
        for trace_pk, verdict in scored.values_list("trace", "verdict"):
            yield _PASSED, trace_pk, 100 if verdict == "good" else 0

    for trace_pk in trace_pks:
        yield _TRACES, trace_pk, 1

    calls = Call.objects.filter(trace__in=traces.values("pk"))
    for trace_pk, latency_ms, usage in calls.values_list("trace", "latency_ms", "usage"):
        yield _LATENCY, trace_pk, latency_ms
        yield _COST, trace_pk, reported_amount(usage, "cost")
        input_tokens = reported_amount(usage, "prompt_tokens") or 0
        output_tokens = reported_amount(usage, "completion_tokens") or 0
        if tokens := input_tokens + output_tokens:
            yield _TOKENS, trace_pk, tokens


def _aggregate(title: str, values: list[float]) -> float:
    if title == _PASSED:
        return fmean(values)
    if title == _LATENCY:
        return median(values)
    return sum(values)
