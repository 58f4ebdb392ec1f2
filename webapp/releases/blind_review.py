"""A release's pairs of replies, for reviewers to compare without knowing who wrote which."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from learning.types import digest
from webapp.releases.models import Release
from webapp.review.models import Choice, Comparison, Vote
from webapp.traces.lookups import find_trace
from webapp.traces.models import Trace


@dataclass(frozen=True)
class VoteCounts:
    """The number of pairs in which most reviewers prefer each candidate's reply, or neither."""

    champion: int
    challenger: int
    tie: int

    @property
    def total(self) -> int:
        return self.champion + self.challenger + self.tie


def pairs_of(release: Release, stage: str) -> "QuerySet[Comparison]":
    """Return the release's pairs whose names start with `stage`."""
    prefix = f"release-{release.number}-{stage}"
    return release.project.comparisons.filter(external_id__startswith=prefix)


def add_pair(
    release: Release,
    *,
    name: str,
    trace: Trace,
    messages: list[dict[str, Any]],
    champion_reply: str,
    challenger_reply: str,
) -> None:
    """Offer a pair for review, once. Reviewers get the pairs in the order of their names."""
    release.project.comparisons.get_or_create(
        external_id=f"release-{release.number}-{name}",
        defaults={
            "messages": messages,
            "first": champion_reply,
            "first_by": release.champion.name,
            "first_trace_id": trace.pk,
            "second": challenger_reply,
            "second_by": release.challenger.name,
        },
    )


@transaction.atomic
def offer_regressions(*, release: Release) -> None:
    """Offer for review the offline cases on which the challenger did worse."""
    release.project.lock()
    for case in release.offline_evidence.regressions:
        if case.trace_id is None or case.champion is None or case.challenger is None:
            continue
        trace, _ = find_trace(release.project, case.trace_id)
        if trace is None:
            continue
        turn = case.turn or trace.conversation.turns[-1]
        add_pair(
            release,
            name=f"offline-{digest([case.trace_id, turn])}",
            trace=trace,
            messages=trace.messages[:turn],
            champion_reply=case.champion,
            challenger_reply=case.challenger,
        )


def count_votes(release: Release, stage: str) -> VoteCounts:
    """Count each pair of a stage once, by the majority of its reviewers."""
    votes = Vote.objects.filter(comparison__in=pairs_of(release, stage), source="reviewer")
    vote_for_challenger: dict[str, int] = {Choice.SECOND: 1, Choice.FIRST: -1}
    lead_by_pair = Counter[int]()
    for pair, choice in votes.values_list("comparison", "choice"):
        lead_by_pair[pair] += vote_for_challenger.get(choice, 0)

    leads = list(lead_by_pair.values())
    return VoteCounts(
        champion=sum(lead < 0 for lead in leads),
        challenger=sum(lead > 0 for lead in leads),
        tie=leads.count(0),
    )
