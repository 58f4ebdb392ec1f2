"""Counts, among rated conversations, those that show a problem."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from learning.problems.rates import Rate, with_hidden_failures
from webapp.problems.labels import Rating, RecentLabels
from webapp.projects.models import Project


@dataclass
class _Evidence:
    """What the failures of one conversation, or of one problem, have to go by."""

    problems: set[int] = field(default_factory=set)
    has_note: set[bool] = field(default_factory=set)
    reasons: set[str] = field(default_factory=set)


def one_for_each_unit(ratings: Iterable[Rating]) -> list[Rating]:
    """Keep each user's or session's latest rating, so that one person counts once."""
    latest = {rating.unit: rating for rating in ratings}
    return sorted(latest.values(), key=lambda rating: (rating.timestamp, rating.trace))


class ProblemCounter:
    """Knows which problems each failed conversation shows."""

    def __init__(self, project: Project, labels: RecentLabels) -> None:
        self._by_trace = defaultdict[int, _Evidence](_Evidence)
        self._by_problem = defaultdict[int, _Evidence](_Evidence)
        failures = project.failures.filter(label__gte=labels.first_pk)
        columns = failures.values_list("label__trace", "problem", "has_note", "label__reason")
        for trace_pk, problem_pk, has_note, reason in columns:
            for evidence in (self._by_trace[trace_pk], self._by_problem[problem_pk]):
                evidence.problems.add(problem_pk)
                evidence.has_note.add(has_note)
                evidence.reasons.add(reason)

    def outcomes(self, problem_pk: int, ratings: Sequence[Rating]) -> list[bool]:
        """Say of each rating whether it found the problem."""
        return [
            rating.is_bad and problem_pk in self._by_trace[rating.trace].problems
            for rating in ratings
        ]

    def rate(self, problem_pk: int, ratings: Sequence[Rating]) -> Rate:
        return Rate(sum(self.outcomes(problem_pk, ratings)), len(ratings))

    def cautious_rate(
        self, problem_pk: int, before: Sequence[Rating], after: Sequence[Rating]
    ) -> Rate:
        """Return the rate after, with the failures that may be the problem in another guise."""
        return with_hidden_failures(
            self.rate(problem_pk, after),
            unclear_before=self._unclear(problem_pk, before),
            unclear_after=self._unclear(problem_pk, after),
        )

    def _unclear(self, problem_pk: int, ratings: Sequence[Rating]) -> Rate:
        """Count the failures that could not be compared with the problem's.

        A bare flag cannot be compared with notes, nor a note with bare flags. A reason that the
        problem never had still tells them apart.
        """
        problem = self._by_problem[problem_pk]
        count = 0
        for rating in ratings:
            if not rating.is_bad:
                continue
            trace = self._by_trace[rating.trace]
            is_comparable = not trace.has_note.isdisjoint(problem.has_note)
            has_other_reason = "" not in trace.reasons and trace.reasons.isdisjoint(problem.reasons)
            count += not (is_comparable or has_other_reason)
        return Rate(count, len(ratings))
