"""Template filters that every page has."""

from collections.abc import Iterable
from typing import Any

from django import template

from learning.types import text_of
from learning.types.json_values import as_text
from webapp.core.indented_json import indented_json
from webapp.core.long_text import is_shown_whole, shortened
from webapp.core.markdown import render_markdown

register = template.Library()
register.filter("text", text_of)
register.filter("compact", as_text)
register.filter("markdown", render_markdown)
register.filter("shortened", shortened)
register.filter("is_shown_whole", is_shown_whole)


@register.filter
def pretty(value: Any) -> str:
    return shortened(indented_json(value))


@register.filter
def percent(share: float | None) -> str:
    if not isinstance(share, int | float):
        return "–"
    return f"{100 * share:.1f}%"


@register.filter
def points(difference: float) -> str:
    """Write a difference between two shares in percentage points, with its sign."""
    return f"{100 * difference:+.1f}"


@register.filter
def duration(seconds: float) -> str:
    """Write a duration in the largest unit of which it has at least two."""
    for unit, size, decimals in (("days", 86_400, 1), ("hours", 3600, 1), ("minutes", 60, 0)):
        if seconds >= 2 * size:
            return f"{round(seconds / size, decimals):g} {unit}"
    return "1 second" if seconds < 1.5 else f"{seconds:.0f} seconds"


@register.filter
def in_days(days: float) -> str:
    return duration(86_400 * days)


@register.filter
def per_thousand(cost: float | None) -> str:
    """Write the cost of a thousand requests, given the cost of one."""
    return "–" if cost is None else f"{1000 * cost:.3g}"


@register.filter
def in_minutes(minutes: int) -> str:
    """Write a period so that it can follow "every"."""
    return {1: "minute", 60: "hour", 1440: "day"}.get(minutes) or duration(60 * minutes)


@register.filter
def unbiasing(labels: Iterable[Any], request: Any) -> list[Any]:
    """Hide a judge's verdict from someone whose own verdict may still be asked for.

    An admin can ask to see it all the same, with `judge=shown` in the page's address.
    """
    labels = list(labels)
    if request.can_admin and request.GET.get("judge") == "shown":
        return labels
    if not request.can_review or any(label.source == "reviewer" for label in labels):
        return labels
    return [label for label in labels if label.source != "judge"]
