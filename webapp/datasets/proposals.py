"""Reads proposed first wrong turns, for pages, the API and the dataset stage."""

from collections.abc import Collection, Iterator
from datetime import datetime

from learning.datasets.first_difference import suspect_turns
from learning.datasets.labels import Verdicts
from learning.types import digest
from webapp.datasets.failures import failure_sources, whole_verdicts
from webapp.datasets.models import Proposal
from webapp.datasets.passing_traces import FAILURES_AT_ONCE, PassingTraces
from webapp.projects.models import Project
from webapp.traces.models import Source, Trace, Verdict
from webapp.traces.verdicts import verdicts_on


def reviewer_notes(verdicts: Verdicts) -> list[str]:
    """Return what reviewers wrote of a whole conversation. End users' words steer no judge."""
    notes = []
    for label in verdicts.standing:
        is_by_reviewer = label.source in (Source.REVIEWER, Source.SIMULATED)
        if is_by_reviewer and label.turn is None and label.note:
            notes.append(label.note)
    return notes


def basis_of(trace: Trace, verdicts: Verdicts) -> str:
    """Return a digest of all that a proposal takes from its own trace."""
    suspects = suspect_turns(verdicts)
    return digest([trace.messages, trace.group, trace.split, suspects, reviewer_notes(verdicts)])


def current_proposals(project: Project, traces: Collection[Trace]) -> dict[int, Proposal]:
    """Return the stored rows that still fit their traces, by the traces' primary keys.

    The job remakes a row some seconds after a change, and until then it must not be shown. With
    `labels` prefetched, this makes one query.
    """
    traces_by_pk = {trace.pk: trace for trace in traces}
    sources = failure_sources(project)
    rows = Proposal.objects.filter(trace__in=traces_by_pk).select_related("passing")
    rows = rows.defer("passing__messages", "passing__tools", "passing__metadata")

    current = {}
    for proposal in rows:
        trace = traces_by_pk[proposal.trace_id]
        basis = basis_of(trace, verdicts_on(trace, sources))
        lost_its_pass = proposal.was_compared and proposal.passing is None
        if proposal.basis == basis and not lost_its_pass:
            current[trace.pk] = proposal
    return current


def proposed_turns(
    project: Project,
    pks: Collection[int],
    sources: Collection[str],
    until: datetime | None,
) -> dict[int, int]:
    """Return the turn that is proposed for each failure among the traces `pks`.

    A judge's proposal is the stored one. Comparisons are made afresh, so that they do not wait for
    the job, and rest only on the labels that the dataset may use.
    """
    passes = PassingTraces(project, sources, until)
    turns = {}
    for failures in _failure_batches(project, pks, sources):
        proposals = current_proposals(project, failures)
        unjudged = []
        for trace in failures:
            suspects = suspect_turns(passes.verdicts_on(trace))
            proposal = proposals.get(trace.pk)
            if proposal and proposal.judge and proposal.turn in suspects:
                turns[trace.pk] = proposal.turn
            elif suspects:
                unjudged.append(trace)

        for pk, comparison in passes.compare(unjudged).items():
            if comparison.first_difference:
                turns[pk] = comparison.first_difference.turn
    return turns


def _failure_batches(
    project: Project,
    pks: Collection[int],
    sources: Collection[str],
) -> Iterator[list[Trace]]:
    """Yield batches of the failures that have a group or a judge's proposal, group by group."""
    flags = whole_verdicts(project, Verdict.BAD, sources)
    groups_by_pk = dict(flags.values_list("trace_id", "trace__group"))
    judged_pks = set(project.proposals.exclude(judge="").values_list("trace_id", flat=True))

    failure_pks = [pk for pk in pks if pk in groups_by_pk]
    failure_pks = [pk for pk in failure_pks if groups_by_pk[pk] or pk in judged_pks]
    failure_pks.sort(key=lambda pk: groups_by_pk[pk])

    for start in range(0, len(failure_pks), FAILURES_AT_ONCE):
        batch = failure_pks[start : start + FAILURES_AT_ONCE]
        traces = Trace.objects.filter(pk__in=batch).defer("metadata")
        yield list(traces.prefetch_related("labels"))
