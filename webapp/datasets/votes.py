"""Reads the side-by-side votes that may train."""

from collections.abc import Collection, Iterator
from datetime import datetime

from learning.datasets.coverage import CoverageLedger, Reason
from learning.datasets.preferences import PairVote
from learning.datasets.task_ids import prompt_id
from webapp.projects.models import Project
from webapp.traces.models import Split

_COMPARISONS_PER_QUERY = 200
# A release offers its pairs for review under this prefix. They are the gate's evidence.
_RELEASE_PREFIX = "release-"


def traces_with_votes(project: Project) -> set[int]:
    """Return the traces of which a reply has been voted on."""
    pairs = project.comparisons.filter(votes__isnull=False)
    pks: set[int] = set()
    for traces in pairs.values_list("first_trace", "second_trace"):
        pks.update(pk for pk in traces if pk is not None)
    return pks


def training_votes(
    project: Project,
    *,
    sources: Collection[str],
    until: datetime | None,
    gathered_traces: Collection[int],
    reserved: Collection[str],
    ledger: CoverageLedger,
) -> Iterator[PairVote]:
    """Yield the votes that may train, and count the training split's others as left out.

    `reserved` has the ids of the prompts that validation or held-out traces hold.
    """
    evaluation_splits = [Split.VALIDATION, Split.HELD_OUT]
    pairs = (
        project.comparisons.exclude(first_trace__split__in=evaluation_splits)
        .exclude(second_trace__split__in=evaluation_splits)
        .order_by("pk")
        .prefetch_related("votes")
    )
    for pair in pairs.iterator(_COMPARISONS_PER_QUERY):
        votes = [vote for vote in pair.votes.all() if until is None or vote.created_at <= until]
        if not votes:
            continue

        pair_prompt = prompt_id(pair.messages)
        traces = [pk for pk in (pair.first_trace_id, pair.second_trace_id) if pk is not None]
        if not traces and pair_prompt in reserved:
            # A posted pair belongs to the split of its prompt.
            continue

        reason = None
        if traces and pair.external_id.startswith(_RELEASE_PREFIX):
            reason = Reason.EVIDENCE
        elif pair_prompt in reserved:
            reason = Reason.RESERVED
        elif any(pk not in gathered_traces for pk in traces):
            reason = Reason.VOTE_WITHOUT_TASK

        text_by_choice = {"first": pair.first.strip(), "second": pair.second.strip()}
        for vote in votes:
            if reason:
                ledger.leave_out_vote(reason, pair.first_trace_id)
            elif vote.source not in sources:
                ledger.leave_out_vote(Reason(f"{vote.source}_off"), pair.first_trace_id)
            elif not vote.choice:
                ledger.leave_out_vote(Reason.UNREADABLE_VOTE, pair.first_trace_id)
            else:
                yield PairVote(
                    prompt_id=pair_prompt,
                    replies=frozenset(text_by_choice.values()),
                    preferred=text_by_choice.get(vote.choice),
                    source=vote.source,
                    trace=pair.first_trace_id,
                )
