"""How far reviewers and judges agree with each other."""

from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import combinations
from typing import Any

from django.db.models import F, QuerySet

from learning.stats.agreement import agreement, wilson_interval
from webapp.projects.models import Project
from webapp.review.models import Choice, Item, ItemState, Vote

_Rater = tuple[str, str]
_Answers = dict[_Rater, str | None]


def _by_pair(items: list[_Answers]) -> list[dict[str, Any]]:
    pairs = defaultdict(list)
    for answers in items:
        for one, other in combinations(sorted(answers), 2):
            pairs[one, other].append((answers[one], answers[other]))
    return [
        {"raters": [{"name": name, "source": source} for name, source in raters]}
        | asdict(agreement(given))
        for raters, given in sorted(pairs.items())
    ]


def _overlaps(project: Project) -> "QuerySet[Item]":
    answered = {"state": ItemState.ANSWERED, "second_to__state": ItemState.ANSWERED}
    return Item.objects.filter(queue__project=project, **answered)


def agreement_on_flags(project: Project) -> list[dict[str, Any]]:
    """Only the blind overlap counts: elsewhere, one may have seen the other's label."""
    rows = _overlaps(project).values_list(
        "reviewer", "verdict", "second_to__reviewer", "second_to__verdict"
    )
    return _by_pair([{(a, "reviewer"): x, (b, "reviewer"): y} for a, x, b, y in rows])


def unsettled(project: Project) -> "QuerySet[Item]":
    """The second reviewers' items."""
    both_stand = _overlaps(project).filter(
        label__withdrawn=False, second_to__label__withdrawn=False
    )
    disputed = both_stand.exclude(verdict=F("second_to__verdict"))
    return disputed.select_related("label", "second_to__label").order_by("pk")


def agreement_on_comparisons(project: Project) -> list[dict[str, Any]]:
    items = defaultdict[int, _Answers](dict)
    votes = Vote.objects.filter(comparison__project=project)
    for pk, voter, source, choice in votes.values_list("comparison", "voter", "source", "choice"):
        items[pk][voter, source] = choice or None
    return _by_pair(list(items.values()))


def preferences(project: Project) -> list[dict[str, Any]]:
    """For each two authors, the comparisons that each won by most reviewers' votes."""
    votes = Vote.objects.filter(comparison__project=project, source="reviewer")
    leads = Counter[tuple[int, str, str]]()
    for pk, first, second, choice in votes.values_list(
        "comparison", "comparison__first_by", "comparison__second_by", "choice"
    ):
        if first and second and first != second:
            lead = (choice == Choice.FIRST) - (choice == Choice.SECOND)
            leads[pk, min(first, second), max(first, second)] += lead if first < second else -lead
    outcomes = defaultdict[tuple[str, str], list[int]](list)
    for (_, one, other), lead in leads.items():
        outcomes[one, other].append(lead)
    rows = []
    for authors, found in sorted(outcomes.items()):
        wins = sum(it > 0 for it in found)
        losses = sum(it < 0 for it in found)
        interval = wilson_interval(wins / (wins + losses), wins + losses) if wins + losses else None
        counts = {"wins": wins, "losses": losses, "ties": len(found) - wins - losses}
        rows.append({"authors": authors, "interval": interval} | counts)
    return rows
