"""How far reviewers and judges agree with each other."""

from collections import Counter, defaultdict
from itertools import combinations

from django.db.models import F, QuerySet

from learning.stats.agreement import agreement
from learning.stats.intervals import wilson_interval
from webapp.projects.models import Project
from webapp.review.models import Choice, Item, ItemState, Vote
from webapp.review.responses import AuthorPreference, Rater, RaterAgreement

_NameAndSource = tuple[str, str]
_Answers = dict[_NameAndSource, str | None]
"""Each rater's answer to one item. None stands for an answer that could not be read."""


def _agreement_by_pair(items: list[_Answers]) -> list[RaterAgreement]:
    """Return the agreement of every two raters who have answered the same item."""
    answers_by_pair = defaultdict(list)
    for answers in items:
        for one, other in combinations(sorted(answers), 2):
            answers_by_pair[one, other].append((answers[one], answers[other]))

    rows = []
    for pair, paired_answers in sorted(answers_by_pair.items()):
        measured = agreement(paired_answers)
        row = RaterAgreement(
            raters=[Rater(name=name, source=source) for name, source in pair],
            items=measured.items,
            errors=measured.errors,
            choices=measured.choices,
            confusion=measured.confusion,
            share=measured.share,
            share_interval=measured.share_interval,
            kappa=measured.kappa,
            kappa_interval=measured.kappa_interval,
        )
        rows.append(row)
    return rows


def _second_answers(project: Project) -> "QuerySet[Item]":
    """Return the second reviewers' items, where both reviewers have answered."""
    return Item.objects.filter(
        queue__project=project,
        state=ItemState.ANSWERED,
        second_to__state=ItemState.ANSWERED,
    )


def agreement_on_flags(project: Project) -> list[RaterAgreement]:
    """Return reviewers' agreement on the traces that two of them answered blind.

    Other traces do not count, since one reviewer may have seen the other's label.
    """
    rows = _second_answers(project).values_list(
        "reviewer", "verdict", "second_to__reviewer", "second_to__verdict"
    )
    items: list[_Answers] = []
    for second_reviewer, second_verdict, first_reviewer, first_verdict in rows:
        answers: _Answers = {
            (second_reviewer, "reviewer"): second_verdict,
            (first_reviewer, "reviewer"): first_verdict,
        }
        items.append(answers)
    return _agreement_by_pair(items)


def unsettled_items(project: Project) -> "QuerySet[Item]":
    """Return the second reviewers' items that disagree with the first, while both labels stand."""
    both_stand = _second_answers(project).filter(
        label__withdrawn=False,
        second_to__label__withdrawn=False,
    )
    disputed = both_stand.exclude(verdict=F("second_to__verdict"))
    return disputed.select_related("label", "second_to__label").order_by("pk")


def agreement_on_comparisons(project: Project) -> list[RaterAgreement]:
    """Return the agreement of reviewers and judges in their side-by-side votes."""
    votes = Vote.objects.filter(comparison__project=project)
    rows = votes.values_list("comparison", "voter", "source", "choice")
    answers_by_comparison = defaultdict[int, _Answers](dict)
    for comparison_id, voter, source, choice in rows:
        answers_by_comparison[comparison_id][voter, source] = choice or None
    return _agreement_by_pair(list(answers_by_comparison.values()))


def author_preferences(project: Project) -> list[AuthorPreference]:
    """Count, for every two authors, the comparisons that each won by most reviewers' votes."""
    rows = []
    for authors, margins in sorted(_vote_margins(project).items()):
        wins = sum(1 for margin in margins.values() if margin > 0)
        losses = sum(1 for margin in margins.values() if margin < 0)
        decided = wins + losses
        row = AuthorPreference(
            authors=authors,
            interval=wilson_interval(wins / decided, decided) if decided else None,
            wins=wins,
            losses=losses,
            ties=len(margins) - decided,
        )
        rows.append(row)
    return rows


def _vote_margins(project: Project) -> dict[tuple[str, str], Counter[int]]:
    """Return, for every two authors, the lead in votes of the first on each comparison."""
    votes = Vote.objects.filter(comparison__project=project, source="reviewer")
    rows = votes.values_list(
        "comparison", "comparison__first_by", "comparison__second_by", "choice"
    )
    margins = defaultdict[tuple[str, str], Counter[int]](Counter)
    for comparison_id, first_by, second_by, choice in rows:
        if not first_by or not second_by or first_by == second_by:
            continue

        lead = 0
        if choice == Choice.FIRST:
            lead = 1
        elif choice == Choice.SECOND:
            lead = -1

        # Two authors are always in alphabetical order, whichever wrote the first reply.
        if first_by < second_by:
            margins[first_by, second_by][comparison_id] += lead
        else:
            margins[second_by, first_by][comparison_id] -= lead
    return margins
