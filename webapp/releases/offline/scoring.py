"""Scores both candidates' replies, and compares their means."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from learning.errors import UserError
from learning.rewards.grader import Grader
from learning.rewards.score import PASS_MARK, Score
from learning.rewards.terms import LearnedTerm, ReferenceTerm, Term
from learning.stats.paired import paired_interval
from learning.types import Answer, Task
from webapp.releases.evidence import PairedMetrics
from webapp.releases.offline.cases import Case


class _TermScores(NamedTuple):
    """One term's scores of one case."""

    champion: Score
    challenger: Score

    @property
    def failed(self) -> bool:
        return bool(self.champion.error or self.challenger.error)


@dataclass(frozen=True)
class ScoredCase:
    """A case with each candidate's score."""

    case: Case
    champion: float
    challenger: float

    @property
    def task(self) -> Task:
        return self.case.task


class CaseScorer:
    """Scores cases by terms. Each term scores each case once, whichever measures ask for it."""

    def __init__(self, grader: Grader) -> None:
        self._grader = grader
        self._cache: dict[tuple[str, Case], _TermScores] = {}

    def score(self, terms: Sequence[Term], cases: Sequence[Case]) -> list[ScoredCase]:
        """Score by the terms' weighted mean.

        A case is left out if a judge or the champion's call failed. A challenger whose call failed
        gets 0. A term that cannot read one of the two replies, as a check on text cannot read a
        tool call, does not count for that case.
        """
        scored_cases = []
        for case, scores in self._scores_by_case(terms, cases):
            if not case.champion or any(score.failed for score in scores):
                continue

            champion_values = []
            challenger_values = []
            weights = []
            for term, (champion, challenger) in zip(terms, scores, strict=True):
                if champion.value is not None and challenger.value is not None:
                    champion_values.append(champion.value)
                    challenger_values.append(challenger.value)
                    weights.append(term.weight)
            if not weights:
                continue

            scored_case = ScoredCase(
                case,
                champion=fmean(champion_values, weights),
                challenger=fmean(challenger_values, weights) if case.challenger else 0.0,
            )
            scored_cases.append(scored_case)
        return scored_cases

    def count_failures(self, terms: Sequence[Term], cases: Sequence[Case]) -> int:
        """Count the cases on which the champion's call or a term's scoring failed."""
        return sum(
            not case.champion or any(score.failed for score in scores)
            for case, scores in self._scores_by_case(terms, cases)
        )

    def newly_tripped(self, veto: Term, cases: Sequence[Case]) -> list[Case]:
        """Return the cases on which the challenger trips a veto, and the champion does not."""
        tripped = []
        for case, scores in zip(cases, self._scores_by(veto, cases), strict=True):
            if error := scores.challenger.error:
                raise UserError(f"The veto “{veto.name}” could not be checked. {error}")
            if _is_below_pass_mark(scores.challenger) and not _is_below_pass_mark(scores.champion):
                tripped.append(case)
        return tripped

    def _scores_by_case(
        self,
        terms: Sequence[Term],
        cases: Sequence[Case],
    ) -> list[tuple[Case, list[_TermScores]]]:
        """Return each case with its scores, in the order of the terms."""
        columns = [self._scores_by(term, cases) for term in terms]
        return [(case, [column[row] for column in columns]) for row, case in enumerate(cases)]

    def _scores_by(self, term: Term, cases: Sequence[Case]) -> list[_TermScores]:
        """Return one term's scores of the cases, and compute only those that are not cached."""
        if isinstance(term, LearnedTerm):
            term = term.model_copy(update={"only_without_reference": False})
        term_key = term.model_dump_json()

        new_cases = [case for case in cases if (term_key, case) not in self._cache]
        champions = self._score_answers(term, [case.champion_or_empty for case in new_cases])
        challengers = self._score_answers(term, [case.challenger_or_empty for case in new_cases])
        for case, champion, challenger in zip(new_cases, champions, challengers, strict=True):
            self._cache[term_key, case] = _TermScores(champion, challenger)
        return [self._cache[term_key, case] for case in cases]

    def _score_answers(self, term: Term, answers: Sequence[Answer]) -> list[Score]:
        scores = self._grader.score(term, answers)
        if not (isinstance(term, ReferenceTerm) and term.match == "meaning"):
            return scores
        # Credit for a near miss guides training, but a wrong answer is no gain over an empty one.
        return [
            replace(score, value=0.0) if _is_below_pass_mark(score) else score for score in scores
        ]


def _is_below_pass_mark(score: Score) -> bool:
    return score.value is not None and score.value < PASS_MARK


def is_own_reference(task: Task, names: Collection[str]) -> bool:
    """Say whether the reference is a reply, flagged good, of a model with one of these names."""
    return not task.reference.corrected and task.reference.model in names


def means_by_unit(scored_cases: Sequence[ScoredCase], values: Sequence[float]) -> list[float]:
    """Return the mean of `values` in each conversation or group. Only those are independent."""
    values_by_unit = defaultdict[str, list[float]](list)
    for scored, value in zip(scored_cases, values, strict=True):
        values_by_unit[scored.task.sampling_unit].append(value)
    return [fmean(unit_values) for unit_values in values_by_unit.values()]


def paired_metrics(
    name: str,
    scored_cases: Sequence[ScoredCase],
    champion_names: Collection[str] = (),
) -> PairedMetrics:
    """Compare the candidates' mean scores, with each unit counted once.

    A reference that is the named champion's own good reply can show a loss, but never a gain. So
    the interval's low end counts no gain on such a task.
    """
    changes = []
    countable_changes = []
    for scored in scored_cases:
        change = scored.challenger - scored.champion
        changes.append(change)
        if is_own_reference(scored.task, champion_names):
            change = min(change, 0)
        countable_changes.append(change)
    low, _ = paired_interval(means_by_unit(scored_cases, countable_changes))
    _, high = paired_interval(means_by_unit(scored_cases, changes))

    champion = means_by_unit(scored_cases, [scored.champion for scored in scored_cases])
    challenger = means_by_unit(scored_cases, [scored.challenger for scored in scored_cases])
    return PairedMetrics(
        name=name,
        tasks=len(scored_cases),
        units=len(champion),
        champion=fmean(champion),
        challenger=fmean(challenger),
        interval=(low, high),
        better=sum(change > 0 for change in countable_changes),
        worse=sum(change < 0 for change in changes),
    )
