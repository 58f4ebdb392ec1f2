"""Where in the order of arrival a period's traces are, so that a time filter skips the rest."""

from collections import defaultdict
from datetime import datetime

from webapp.projects.models import Project
from webapp.traces.models import Stretch

LENGTH = 2048
"""Part of the stored format."""


def note_times(project: Project, times: dict[int, datetime]) -> None:
    """Of these traces. Hold the project's lock."""
    by_stretch = defaultdict(list)
    for pk, moment in times.items():
        by_stretch[pk // LENGTH].append(moment)
    for known in project.stretches.filter(number__in=by_stretch):
        by_stretch[known.number] += [known.earliest, known.latest]
    Stretch.objects.bulk_create(
        [
            Stretch(project=project, number=n, earliest=min(it), latest=max(it))
            for n, it in by_stretch.items()
        ],
        update_conflicts=True,
        unique_fields=["project", "number"],
        update_fields=["earliest", "latest"],
    )


def keys_during(project: Project, since: datetime | None, until: datetime | None) -> list[range]:
    """Rising ranges of primary keys, outside which no trace is from this period."""
    stretches = project.stretches.order_by("number")
    stretches = stretches.filter(latest__gte=since) if since else stretches
    stretches = stretches.filter(earliest__lte=until) if until else stretches
    ranges: list[range] = []
    for number in stretches.values_list("number", flat=True):
        start = (
            ranges.pop().start if ranges and ranges[-1].stop == number * LENGTH else number * LENGTH
        )
        ranges.append(range(start, (number + 1) * LENGTH))
    return ranges
