"""Template tags about reviewing, which every page can use."""

from collections.abc import Iterable

from django import template

from webapp.projects.access import PageRequest
from webapp.review.blindness import blind_trace_ids
from webapp.traces.models import Trace

register = template.Library()


@register.simple_tag
def blind_among(traces: Iterable[Trace], request: PageRequest) -> set[int]:
    """Return the ids of the traces whose verdicts the user must not see yet."""
    return blind_trace_ids(request, [trace.pk for trace in traces])
