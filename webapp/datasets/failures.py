"""Finds the conversations that were flagged bad as a whole, and have no wrong turn named."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from django.db.models import QuerySet

from learning.datasets import labels
from learning.datasets.labels import locates, standing_labels
from webapp.projects.models import Project
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Label, Source, Verdict
from webapp.traces.search import among
from webapp.traces.verdicts import verdicts_on

_READ_AT_ONCE = 5000
_INTERPRETED_AT_ONCE = 100


def failure_sources(project: Project) -> set[str]:
    """Return whose verdicts count. End users' do even if they do not train."""
    return {Source.REVIEWER.value, Source.USER.value, *project.preferences.training_sources}


def labels_from(sources: Collection[str]) -> QuerySet[Label]:
    """Return the labels of these sources, without a live test's feedback."""
    return Label.objects.filter(source__in=sources, evidence=False).order_by()


def whole_verdicts(project: Project, verdict: Verdict, sources: Collection[str]) -> QuerySet[Label]:
    """Return the labels that give a whole conversation this verdict, overruled or not."""
    own = labels_from(sources).filter(project=project, verdict=verdict)
    return own.filter(trace__isnull=False, turn=None)


def standing_verdicts(rows: QuerySet[Label]) -> dict[int, list[labels.Label]]:
    """Return each trace's standing labels, as `standing_by_trace` does, but without their texts.

    The desk waits for this before each item, and whole rows are slow to build.
    """
    columns = rows.values_list("trace_id", "pk", "verdict", "source", "turn", "last_turn")
    by_trace = defaultdict[int, list[labels.Label]](list)
    for trace, pk, verdict, source, turn, last_turn in columns:
        by_trace[trace].append(labels.Label(pk, verdict == Verdict.GOOD, source, turn, last_turn))
    return {trace: standing_labels(own) if own[1:] else own for trace, own in by_trace.items()}


def flagged_bad(project: Project, wanted: TraceFilter) -> Iterator[int]:
    """Yield the matching traces that have ever been flagged bad as a whole, newest first."""
    flags = whole_verdicts(project, Verdict.BAD, failure_sources(project))
    keys = flags.order_by("-trace_id").values_list("trace_id", flat=True).distinct()
    some = list(keys[:_READ_AT_ONCE])
    while some:
        matched = set(among(project, wanted, some) if wanted.given() else some)
        yield from (key for key in some if key in matched)
        some = list(keys.filter(trace_id__lt=some[-1])[:_READ_AT_ONCE])


def needing_wrong_turn(project: Project, keys: list[int]) -> list[int]:
    """Return those of the traces whose verdicts need a first wrong turn, in the order given.

    The desk asks this for each item, so messages are read only where the labels leave it open:
    some turns have another verdict, and others may or may not be left.
    """
    sources = failure_sources(project)
    needing = set()
    undecided = []
    for key, standing in standing_verdicts(labels_from(sources).filter(trace__in=keys)).items():
        failures = [label for label in standing if label.turn is None and not label.good]
        if not failures or any(locates(flag, failures) for flag in standing if not flag.good):
            continue
        if len(failures) < len(standing):
            undecided.append(key)
        else:
            needing.add(key)

    remaining = iter(undecided)
    while some := list(islice(remaining, _INTERPRETED_AT_ONCE)):
        for trace in project.traces.filter(pk__in=some).prefetch_related("labels"):
            if verdicts_on(trace, sources).needs_first_wrong_turn:
                needing.add(trace.pk)
    return [key for key in keys if key in needing]
