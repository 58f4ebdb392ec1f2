"""Template tags that every page has."""

from typing import Any

from django import template

from webapp.rubrics.calibration_warnings import doubts
from webapp.rubrics.models import RubricVersion

register = template.Library()


@register.inclusion_tag("rubrics/_doubts.html")
def doubts_about(version: RubricVersion) -> dict[str, Any]:
    return {"doubts": doubts(version.project, version.rubric)}
