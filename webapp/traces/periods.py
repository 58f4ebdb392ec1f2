"""Keeps track of where a period's traces are in the order of arrival.

Primary keys are cut into stretches, and each stretch records its earliest and latest timestamp. A
time filter skips each stretch that lies outside its period.
"""

from collections import defaultdict
from datetime import datetime

from webapp.projects.models import Project
from webapp.traces.models import Stretch

STRETCH_LENGTH = 2048
"""How many primary keys a stretch has. This is part of the stored format."""


def record_timestamps(project: Project, timestamps: dict[int, datetime]) -> None:
    """Widen the stretches to cover these traces' timestamps. Call this in a transaction."""
    by_stretch = defaultdict(list)
    for pk, timestamp in timestamps.items():
        by_stretch[pk // STRETCH_LENGTH].append(timestamp)

    free_rows = project.stretches.select_for_update(skip_locked=True)
    for number, moments in by_stretch.items():
        row = free_rows.filter(number=number).first()
        if row:
            moments += [row.earliest, row.latest]
        else:
            row = Stretch(project=project, number=number)
        row.earliest = min(moments)
        row.latest = max(moments)
        row.save()


def pk_ranges_during(
    project: Project,
    since: datetime | None,
    until: datetime | None,
) -> list[range]:
    """Return ascending ranges of primary keys, outside which no trace is from this period."""
    stretches = project.stretches.order_by("number")
    if since:
        stretches = stretches.filter(latest__gte=since)
    if until:
        stretches = stretches.filter(earliest__lte=until)

    ranges: list[range] = []
    for number in stretches.values_list("number", flat=True).distinct():
        start = number * STRETCH_LENGTH
        stop = start + STRETCH_LENGTH
        # Neighbouring stretches make one range.
        if ranges and ranges[-1].stop == start:
            start = ranges.pop().start
        ranges.append(range(start, stop))
    return ranges
