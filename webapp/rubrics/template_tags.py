"""Template tags about rubrics, which every page can use."""

from collections.abc import Sequence
from typing import Any

from django import template
from django.template.defaultfilters import floatformat
from django.utils.html import format_html
from django.utils.text import get_text_list

from webapp.rubrics.calibration_warnings import doubtful_terms
from webapp.rubrics.models import RubricVersion

register = template.Library()

_DIFF_ELEMENTS = {"+": "ins", "-": "del", " ": "span"}


@register.inclusion_tag("rubrics/_doubts.html")
def doubts_about(version: RubricVersion) -> dict[str, Any]:
    """Warn of the version's terms that are unmeasured, or may be no better than chance."""
    doubts = doubtful_terms(version.project, version.rubric)
    unmeasured = [term for term in doubts if not term.may_be_chance]
    return {
        "near_chance": [term for term in doubts if term.may_be_chance],
        "unmeasured": get_text_list([f"“{term.name}”" for term in unmeasured], "and"),
        "has_unmeasured_ranking": any(term.kind == "rank" for term in unmeasured),
    }


@register.filter
def score_range(interval: Sequence[float]) -> str:
    """Write an interval such as an AUC's, as "0.61 to 0.83"."""
    low, high = interval
    return f"{floatformat(low, 2)} to {floatformat(high, 2)}"


@register.simple_tag
def diff_line(sign: str, line: str) -> str:
    """Mark up one line of a diff as added, removed or unchanged."""
    return format_html(
        "<{element}>{sign} {line}</{element}>",
        element=_DIFF_ELEMENTS[sign],
        sign=sign,
        line=line,
    )
