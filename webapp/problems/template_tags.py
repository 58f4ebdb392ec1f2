"""Template tags about problems, which every page can use."""

from typing import Any

from django import template

from webapp.problems.models import UNRESOLVED, ProblemState
from webapp.problems.summaries import ProblemSummary
from webapp.releases.models import Release

register = template.Library()

_BAR_SPACING = 7
_TALLEST_BAR = 24


@register.inclusion_tag("problems/_release.html", takes_context=True)
def problems_in(context: template.Context, release: Release) -> dict[str, Any]:
    """Show each problem's rate under the release's champion, and under its challenger."""
    rates = release.problem_rates.exclude(problem__state=ProblemState.DISMISSED)
    unresolved = release.project.problems.filter(state__in=UNRESOLVED)
    return {
        "request": context["request"],
        "release": release,
        "rates": rates.select_related("problem").order_by("-failures_before", "pk"),
        "awaits_ratings": release.is_open and unresolved.exists(),
    }


@register.inclusion_tag("problems/_trend.html")
def trend_bars(summary: ProblemSummary) -> dict[str, Any]:
    """Draw a bar for each day. A day with no failure keeps a thin line."""
    most = max(1, *summary.trend.values())
    bars = []
    for position, (day, count) in enumerate(summary.trend.items()):
        height = 1 + round((_TALLEST_BAR - 1) * count / most)
        bar = {"x": position * _BAR_SPACING, "y": _TALLEST_BAR - height, "height": height}
        bars.append(bar | {"day": day, "count": count})
    return {"bars": bars, "summary": summary}
