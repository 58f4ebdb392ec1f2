"""A release's pairs of replies, for reviewers to compare without knowing who wrote which."""

from collections import Counter
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from learning.types import digest
from webapp.releases.models import Release
from webapp.review.models import Choice, Comparison, Vote
from webapp.traces.lookups import find


def pairs_of(release: Release, stage: str = "") -> "QuerySet[Comparison]":
    prefix = f"release-{release.number}-{stage}"
    return release.project.comparisons.filter(external_id__startswith=prefix)


def add_pair(release: Release, name: str, trace: int | None, **pair: Any) -> None:
    """Reviewers get them in the order of their names. `first` is the champion's reply."""
    by = {"first_by": release.champion.name, "second_by": release.challenger.name}
    release.project.comparisons.get_or_create(
        external_id=f"release-{release.number}-{name}",
        defaults=pair | by | {"first_trace_id": trace},
    )


@transaction.atomic
def offer_regressions(*, release: Release) -> None:
    release.project.lock()
    offline = release.offline
    cases = [case for measure in offline.get("measures", []) for case in measure["regressions"]]
    for case in [*cases, *offline.get("vetoed", []), *offline.get("failed_pins", [])]:
        trace = find(release.project, case["trace_id"])[0]
        if trace and case["champion"] is not None and case["challenger"] is not None:
            turn = case.get("turn") or trace.conversation.turns[-1]
            replies = {"first": case["champion"], "second": case["challenger"]}
            name = f"offline-{digest([case['trace_id'], turn])}"
            add_pair(release, name, trace.pk, messages=trace.messages[:turn], **replies)


def votes_on(release: Release, stage: str) -> dict[str, int]:
    """Each pair counts once, by its reviewers' majority."""
    votes = Vote.objects.filter(comparison__in=pairs_of(release, stage), source="reviewer")
    lead = Counter[int]()
    for pair, choice in votes.values_list("comparison", "choice"):
        lead[pair] += (choice == Choice.SECOND) - (choice == Choice.FIRST)
    signs = Counter((it > 0) - (it < 0) for it in lead.values())
    return {"champion": signs[-1], "tie": signs[0], "challenger": signs[1]}
