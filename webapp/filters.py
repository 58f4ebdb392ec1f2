"""Template filters that every page has."""

import json

from django import template

from learning.conversation import text_of

register = template.Library()
register.filter("text", text_of)


@register.filter
def percent(share: float | None) -> str:
    return f"{100 * share:.1f}%" if isinstance(share, int | float) else "–"


@register.filter
def points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


@register.filter
def pretty(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
