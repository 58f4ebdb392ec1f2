"""The numbers on a project's home page."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean, median
from typing import Any
from urllib.parse import urlencode

from django.db.models import Count, Q

from learning.rewards.terms import JudgeTerm, LearnedTerm
from learning.stats.agreement import wilson_interval
from learning.stats.corrected import corrected_rate
from webapp.evals.models import Rule
from webapp.projects.models import Project
from webapp.review.models import fair_draws
from webapp.review.priorities import verdicts_by
from webapp.traces.models import Call, Source, Split

MOST_TRACES = 20_000
_MOST_MODELS = 8


def pass_rates(rule: Rule, since: datetime) -> dict[str, Any]:
    recent = rule.evaluations.filter(timestamp__gte=since)
    counts = recent.aggregate(
        judged=Count("pk", ~Q(verdict="")),
        passed=Count("pk", Q(verdict="good")),
        errors=Count("pk", ~Q(error="")),
    )
    drawn = recent.filter(trace__in=fair_draws(rule.project, rule.filter).values("trace"))
    # A term that was fitted on a label, or shown it, agrees with it more than with other traffic.
    for term in rule.rubric_version.rubric.terms:
        if isinstance(term, LearnedTerm):
            drawn = drawn.exclude(trace__split=Split.TRAIN)
        elif isinstance(term, JudgeTerm) and term.examples:
            drawn = drawn.exclude(
                trace__external_id__in=[example.trace_id for example in term.examples]
            )
    judged = dict(drawn.exclude(verdict="").values_list("trace", "verdict"))
    people = verdicts_by(rule.project, Source.REVIEWER, list(judged)) if judged else {}
    checked = [(it == "good", people[pk] == "good") for pk, it in judged.items() if pk in people]
    rate = counts["passed"] / counts["judged"] if counts["judged"] else None
    return counts | {
        "rate": rate,
        "interval": None if rate is None else wilson_interval(rate, counts["judged"]),
        "checked": len(checked),
        "corrected": corrected_rate(counts["passed"], counts["judged"], checked),
    }


@dataclass(frozen=True)
class Point:
    model: str
    start: datetime
    value: float
    count: int
    query: str
    """The filter that lists its traces."""


def series(
    project: Project, rule: Rule | None, since: datetime, step: timedelta
) -> dict[str, list[Point]]:
    """By each plot's title."""
    latest = project.traces.filter(timestamp__gte=since).order_by("-pk")[:MOST_TRACES]
    traces = {
        pk: (when, model) for pk, when, model in latest.values_list("pk", "timestamp", "model")
    }
    shown = {
        model for model, _ in Counter(it for _, it in traces.values()).most_common(_MOST_MODELS)
    }
    plots: dict[str, dict[tuple[str, datetime], list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )

    def add(plot: str, trace: int, value: object) -> None:
        if trace in traces and traces[trace][1] in shown and isinstance(value, int | float):
            when, model = traces[trace]
            plots[plot][model, since + step * ((when - since) // step)].append(value)

    oldest = min(traces, default=0)
    scored = rule.evaluations.filter(trace__gte=oldest).exclude(verdict="") if rule else None
    for trace, verdict in scored.values_list("trace", "verdict") if scored is not None else ():
        add("Passed, %", trace, 100 * (verdict == "good"))
    for trace in traces:
        add("Traces", trace, 1)
    calls = Call.objects.filter(trace__in=latest.values("pk"))
    for trace, latency, usage in calls.values_list("trace", "latency_ms", "usage"):
        counts = [usage.get(name) for name in ("prompt_tokens", "completion_tokens")]
        add("Median latency, ms", trace, latency)
        add("Cost, as reported", trace, usage.get("cost"))
        add("Tokens", trace, sum(n for n in counts if isinstance(n, int)) or None)
    if "Cost, as reported" in plots:
        plots.pop("Tokens", None)

    def point(plot: str, model: str, start: datetime, values: list[float]) -> Point:
        value = (
            fmean(values) if "%" in plot else median(values) if "Median" in plot else sum(values)
        )
        end = start + step - timedelta(microseconds=1)
        wanted = {"since": start.isoformat(), "until": end.isoformat(), "model": model}
        wanted |= {"score": rule.score_name} if rule and "%" in plot else {}
        return Point(model, start, value, len(values), urlencode(wanted))

    return {
        plot: [point(plot, *key, values) for key, values in sorted(cells.items())]
        for plot, cells in plots.items()
    }
