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
    reviewers = (Source.REVIEWER, Source.SIMULATED)
    whole = [label for label in verdicts.standing if label.turn is None]
    return [label.note for label in whole if label.note and label.source in reviewers]


def basis_of(trace: Trace, verdicts: Verdicts) -> str:
    """Return a digest of all that a proposal takes from its own trace."""
    suspects = suspect_turns(verdicts)
    return digest([trace.messages, trace.group, trace.split, suspects, reviewer_notes(verdicts)])


def current_proposals(project: Project, traces: Collection[Trace]) -> dict[int, Proposal]:
    """Return the stored rows that still fit their traces, by the traces' keys.

    The job remakes a row some seconds after a change, and until then it must not be shown. With
    `labels` prefetched, this makes one query.
    """
    by_key = {trace.pk: trace for trace in traces}
    sources = failure_sources(project)
    rows = Proposal.objects.filter(trace__in=by_key).select_related("passing")
    current = {}
    for proposal in rows.defer("passing__messages", "passing__tools", "passing__metadata"):
        trace = by_key[proposal.trace_id]
        lost_its_pass = proposal.was_compared and proposal.passing is None
        if proposal.basis == basis_of(trace, verdicts_on(trace, sources)) and not lost_its_pass:
            current[trace.pk] = proposal
    return current


def proposed_turns(
    project: Project, keys: Collection[int], sources: Collection[str], until: datetime | None
) -> dict[int, int]:
    """Return the turn that is proposed for each failure among the traces `keys`.

    A judge's is the stored one. Comparisons are made afresh, so that they do not wait for the job,
    and rest only on the labels that the dataset may use.
    """
    passes = PassingTraces(project, sources, until)
    turns = {}
    for traces in _failures_to_read(project, keys, sources):
        stored = current_proposals(project, traces)
        unjudged = []
        for trace in traces:
            suspects = suspect_turns(passes.verdicts_on(trace))
            proposal = stored.get(trace.pk)
            if proposal and proposal.judge and proposal.turn in suspects:
                turns[trace.pk] = proposal.turn
            elif suspects:
                unjudged.append(trace)
        for key, (_, parting) in passes.compare(unjudged).items():
            if parting:
                turns[key] = parting.turn
    return turns


def _failures_to_read(
    project: Project, keys: Collection[int], sources: Collection[str]
) -> Iterator[list[Trace]]:
    """Yield batches of the failures that have a group or a judge's proposal, group by group."""
    flags = whole_verdicts(project, Verdict.BAD, sources)
    groups = dict(flags.values_list("trace_id", "trace__group"))
    judged = set(project.proposals.exclude(judge="").values_list("trace_id", flat=True))
    wanted = [key for key in keys if key in groups and (groups[key] or key in judged)]
    wanted.sort(key=lambda key: groups[key])
    for start in range(0, len(wanted), FAILURES_AT_ONCE):
        some = Trace.objects.filter(pk__in=wanted[start : start + FAILURES_AT_ONCE])
        yield list(some.defer("metadata").prefetch_related("labels"))
