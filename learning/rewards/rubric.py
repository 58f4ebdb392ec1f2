"""Scores answers with a rubric's terms, and combines the scores into a reward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from learning.rewards.check import score_checks
from learning.rewards.judge import Judge
from learning.rewards.reference import score_reference
from learning.rewards.score import Answer, Score
from learning.rewards.terms import CheckTerm, JudgeTerm, LearnedTerm, ReferenceTerm, Rubric, Term

PASS_MARK = 0.5


@dataclass(frozen=True)
class Grade:
    scores: dict[str, Score]
    reward: float | None
    """None where no reward term applies, or a term that trains has failed."""
    vetoed: bool

    @property
    def errors(self) -> list[str]:
        return [f"{name}: {score.error}" for name, score in self.scores.items() if score.error]


@dataclass(frozen=True)
class Grader:
    rubric: Rubric
    judge: Judge | None = None
    reward_model: Callable[[Sequence[Answer]], list[float]] | None = None

    def grade(self, answers: Sequence[Answer]) -> list[Grade]:
        columns = {term.name: self.score(term, answers) for term in self.rubric.terms}
        return [
            self._combine({name: column[row] for name, column in columns.items()})
            for row in range(len(answers))
        ]

    def score(self, term: Term, answers: Sequence[Answer]) -> list[Score]:
        match term:
            case ReferenceTerm():
                return [score_reference(term, task.reference, reply) for task, reply in answers]
            case CheckTerm():
                return score_checks(term, answers)
            case JudgeTerm():
                if self.judge is None:
                    return [Score(error="No judge is set up.")] * len(answers)
                return self.judge.score(term, answers)
            case LearnedTerm():
                if self.reward_model is None or not answers:
                    return [Score()] * len(answers)
                return [
                    Score(None if term.only_without_reference and task.reference else value)
                    for (task, _), value in zip(answers, self.reward_model(answers), strict=True)
                ]

    def _combine(self, scores: dict[str, Score]) -> Grade:
        """The reward terms' weighted mean, less each penalty's weight times its shortfall."""
        earned = possible = lost = 0.0
        vetoed = failed = False
        for term in self.rubric.terms:
            score = scores[term.name]
            failed |= bool(score.error) and term.role != "audit"
            if score.value is None:
                continue
            if term.role == "reward":
                earned += term.weight * score.value
                possible += term.weight
            elif term.role == "penalty":
                lost += term.weight * (1 - score.value)
            elif term.role == "veto":
                vetoed |= score.value < PASS_MARK
        return Grade(scores, earned / possible - lost if possible and not failed else None, vetoed)
