"""How far reviewers and judges agree with each other."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations, permutations

from django.db.models import QuerySet

from learning.stats.agreement import agreement
from learning.stats.intervals import wilson_interval
from webapp.projects.models import Project
from webapp.review.models import Choice, Item, ItemState, Vote
from webapp.review.responses import AuthorPreference, Rater, RaterAgreement

_BAD_LATER = "bad, at a later reply"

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
    items = Item.objects.filter(
        queue__project=project,
        state=ItemState.ANSWERED,
        second_to__state=ItemState.ANSWERED,
    )
    return items.select_related("label", "second_to__label").order_by("pk")


def agreement_on_flags(project: Project) -> list[RaterAgreement]:
    """Return reviewers' agreement on the traces that two of them answered blind.

    Other traces do not count, since one reviewer may have seen the other's label.
    """
    items: list[_Answers] = []
    for second in _second_answers(project):
        first = second.second_to
        assert first is not None
        answers: _Answers = {
            (first.reviewer, "reviewer"): _choice(first, second),
            (second.reviewer, "reviewer"): _choice(second, first),
        }
        items.append(answers)
    return _agreement_by_pair(items)


def _choice(item: Item, other: Item) -> str:
    """Return the item's verdict. Of two different wrong turns, the later is a choice of its own."""
    if item.wrong_turn is None or other.wrong_turn is None:
        return item.verdict
    return _BAD_LATER if item.wrong_turn > other.wrong_turn else item.verdict


@dataclass(frozen=True)
class Dispute:
    """Two blind answers that disagree."""

    first: Item
    second: Item

    @property
    def answers(self) -> list[Item]:
        return [self.first, self.second]

    @property
    def is_open(self) -> bool:
        return all(item.label and not item.label.withdrawn for item in self.answers)

    @property
    def winner(self) -> Item | None:
        """Return the answer for which it was settled, while that answer's label stands."""
        for item, other in permutations(self.answers):
            if other.label_id in item.overruled and item.label and not item.label.withdrawn:
                return item
        return None


def disputes(project: Project) -> list[Dispute]:
    """Return the disagreements between first and second reviewers, the oldest first."""
    return [
        Dispute(second.second_to, second)
        for second in _second_answers(project)
        if second.second_to and second.disagrees_with(second.second_to)
    ]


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
