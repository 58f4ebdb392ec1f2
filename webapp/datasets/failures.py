"""Finds the conversations that were flagged bad as a whole, and have no wrong turn named."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from django.db.models import QuerySet

from learning.datasets import labels
from learning.datasets.labels import locates_failure, standing_labels
from webapp.projects.models import Project
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Label, Source, Verdict
from webapp.traces.search import matching_among
from webapp.traces.verdicts import verdicts_on

_PKS_PER_QUERY = 5000
_TRACES_PER_QUERY = 100


def failure_sources(project: Project) -> set[str]:
    """Return whose verdicts count. End users' do even if they do not train."""
    sources = {Source.REVIEWER.value, Source.USER.value}
    return sources.union(project.preferences.training_sources)


def labels_from(sources: Collection[str]) -> QuerySet[Label]:
    """Return the labels of these sources, without a live test's feedback."""
    return Label.objects.filter(source__in=sources, evidence=False).order_by()


def whole_verdicts(project: Project, verdict: Verdict, sources: Collection[str]) -> QuerySet[Label]:
    """Return the labels that give a whole conversation this verdict, overruled or not."""
    return labels_from(sources).filter(
        project=project,
        verdict=verdict,
        trace__isnull=False,
        turn=None,
    )


def standing_verdicts(rows: QuerySet[Label]) -> dict[int, list[labels.Label]]:
    """Return each trace's standing labels, as `standing_by_trace` does, but without their texts.

    The review desk waits for this before each item, and whole rows are slow to build.
    """
    columns = rows.values_list("trace_id", "pk", "verdict", "source", "turn", "last_turn")
    by_trace = defaultdict[int, list[labels.Label]](list)
    for trace_pk, pk, verdict, source, turn, last_turn in columns:
        label = labels.Label(
            id=pk,
            good=verdict == Verdict.GOOD,
            source=source,
            turn=turn,
            last_turn=last_turn,
        )
        by_trace[trace_pk].append(label)

    standing = {}
    for trace_pk, trace_labels in by_trace.items():
        # Most traces have one label, which nothing can overrule.
        if len(trace_labels) > 1:
            trace_labels = standing_labels(trace_labels)
        standing[trace_pk] = trace_labels
    return standing


def flagged_bad(project: Project, trace_filter: TraceFilter) -> Iterator[int]:
    """Yield the matching traces that have ever been flagged bad as a whole, newest first."""
    flags = whole_verdicts(project, Verdict.BAD, failure_sources(project))
    pks = flags.order_by("-trace_id").values_list("trace_id", flat=True).distinct()

    batch = list(pks[:_PKS_PER_QUERY])
    while batch:
        if trace_filter.given():
            yield from reversed(matching_among(project, trace_filter, batch))
        else:
            yield from batch
        older_pks = pks.filter(trace_id__lt=batch[-1])
        batch = list(older_pks[:_PKS_PER_QUERY])


def needing_wrong_turn(project: Project, pks: list[int]) -> list[int]:
    """Return those of the traces whose verdicts need a first wrong turn, in the order given.

    The review desk asks this for each item, so messages are read only where the labels leave it
    open: some turns have another verdict, and others may or may not be left.
    """
    sources = failure_sources(project)
    rows = labels_from(sources).filter(trace__in=pks)

    needing = set()
    undecided = []
    for pk, standing in standing_verdicts(rows).items():
        bad_labels = [label for label in standing if not label.good]
        failures = [label for label in bad_labels if label.turn is None]
        if not failures or any(locates_failure(label, failures) for label in bad_labels):
            continue
        if len(failures) == len(standing):
            needing.add(pk)
        else:
            undecided.append(pk)

    for start in range(0, len(undecided), _TRACES_PER_QUERY):
        batch = undecided[start : start + _TRACES_PER_QUERY]
        for trace in project.traces.filter(pk__in=batch).prefetch_related("labels"):
            if verdicts_on(trace, sources).needs_first_wrong_turn:
                needing.add(trace.pk)
    return [pk for pk in pks if pk in needing]
