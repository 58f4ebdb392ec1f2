"""How many more held-out labels the gate needs, and how many validation labels a run needs."""

from collections.abc import Collection

from django.db.models import Q, QuerySet

from learning.types.records import Record
from webapp.projects.models import Project
from webapp.review.models import Queue, fair_draws
from webapp.traces.models import Label, Source, Split, Trace, Verdict
from webapp.traces.verdicts import standing_by_trace

# Later gains are smaller and take more tasks to show, so both needs grow with the training labels.
_TRAINING_LABELS_PER_HELD_OUT = 2
_HELD_OUT_RANGE = (60, 200)
_TRAINING_LABELS_PER_VALIDATION = 3
_VALIDATION_RANGE = (40, 120)
# The gate decides nothing on fewer sampling units than this.
_LEAST_HELD_OUT_UNITS = 20

# An end user's correction counts only once a reviewer has made it their own.
_CORRECTS = (~Q(correction="") | Q(corrected_call__isnull=False)) & ~Q(source=Source.USER)


class LabelsWanted(Record):
    """How many more conversations need a right answer, in each split that is never trained on."""

    held_out: int = 0
    validation: int = 0

    def in_split(self, split: str) -> int:
        return self.held_out if split == Split.HELD_OUT else self.validation


def labels_wanted(queue: Queue, units_on_offer: set[str] | None = None) -> LabelsWanted:
    """Return what the project lacks. A queue that cannot draw a fair sample wants nothing.

    With `units_on_offer`, a lack of sampling units counts only as far as these can make it up.
    """
    if not queue.asks_for_evaluation:
        return LabelsWanted()

    project = queue.project
    labels = _trusted_labels(project)
    training = _count_traces(labels, Split.TRAIN)
    held_out_needed = _within(_HELD_OUT_RANGE, training // _TRAINING_LABELS_PER_HELD_OUT)
    validation_needed = _within(_VALIDATION_RANGE, training // _TRAINING_LABELS_PER_VALIDATION)

    answers = labels.filter(Q(verdict=Verdict.GOOD) | _CORRECTS)
    drawn_answers = answers.filter(_was_drawn(project, Split.HELD_OUT))
    unit_of = sampling_units(project.traces.filter(pk__in=drawn_answers.values("trace")))
    units = set(unit_of.values())
    units_lacking = max(_LEAST_HELD_OUT_UNITS, queue.held_out_requested) - len(units)
    if units_on_offer is not None:
        units_lacking = min(units_lacking, len(units_on_offer - units))

    return LabelsWanted(
        held_out=max(held_out_needed - len(unit_of), units_lacking, 0),
        validation=max(validation_needed - _count_traces(answers, Split.VALIDATION), 0),
    )


def count_held_out_answers(project: Project, limit: int) -> int:
    """Count the held-out traces that have a right answer, up to `limit`."""
    answers = _trusted_labels(project).filter(Q(verdict=Verdict.GOOD) | _CORRECTS)
    held_out = answers.filter(trace__split=Split.HELD_OUT).order_by()
    return held_out.values("trace").distinct()[:limit].count()


def sampling_units(traces: QuerySet[Trace]) -> dict[int, str]:
    """Name each trace's group, or else the trace. The gate counts a unit as one sample."""
    return {
        pk: f"group {group}" if group else f"trace {pk}"
        for pk, group in traces.values_list("pk", "group")
    }


def uncorrected_traces(project: Project, pool: Collection[int]) -> set[int]:
    """Return the pool's held-out and validation traces that are flagged bad, and not corrected."""
    labels = _trusted_labels(project).exclude(source=Source.USER)
    labels = labels.filter(trace__in=pool, trace__split__in=[Split.HELD_OUT, Split.VALIDATION])
    flagged_bad = labels.filter(verdict=Verdict.BAD).values("trace")
    corrected = labels.filter(_CORRECTS).values("trace")
    rows = labels.filter(trace__in=flagged_bad).exclude(trace__in=corrected)
    return {
        trace_id
        for trace_id, standing in standing_by_trace(rows).items()
        if not all(label.good for label in standing)
    }


def drawn_among(project: Project, trace_ids: Collection[int], split: Split) -> set[int]:
    """Return those of these labelled traces that are in the split's random sample."""
    labels = _trusted_labels(project).filter(_was_drawn(project, split), trace__in=trace_ids)
    return set(labels.values_list("trace", flat=True))


def _was_drawn(project: Project, split: Split) -> Q:
    """Return the condition that a label's trace is in the split, and was drawn at random."""
    draws = fair_draws(project, {"split": split.value})
    return Q(trace__split=split) & (Q(at_random=True) | Q(trace__in=draws.values("trace")))


def _trusted_labels(project: Project) -> QuerySet[Label]:
    """Return the labels that the gate would read."""
    sources = {Source.REVIEWER, *project.preferences.training_sources} - {Source.JUDGE}
    return project.labels.filter(source__in=sources, evidence=False)


def _count_traces(labels: QuerySet[Label], split: Split) -> int:
    return labels.filter(trace__split=split).order_by().values("trace").distinct().count()


def _within(bounds: tuple[int, int], count: int) -> int:
    least, most = bounds
    return min(max(count, least), most)
