"""Scores answers with a rubric's terms, and combines the scores into a reward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from learning.rewards.check import score_checks
from learning.rewards.judge import score_judged
from learning.rewards.llm import Judge
from learning.rewards.rank import score_ranked
from learning.rewards.reference import score_against_labels
from learning.rewards.score import Answer, Score
from learning.rewards.terms import (
    ANY_TASK,
    CheckTerm,
    JudgeTerm,
    LearnedTerm,
    RankTerm,
    ReferenceTerm,
    Rubric,
    Term,
    WebhookTerm,
)
from learning.rewards.webhook import score_by_webhook
from learning.types import Task

PASS_MARK = 0.5
_TIE = 0.05


@dataclass(frozen=True)
class Grade:
    scores: dict[str, Score]
    reward: float | None
    """None where no reward term applies, or a term that trains has failed."""
    vetoed: bool
    overall: Score = Score()
    """From 0 to 1, as a verdict on the reply. Penalties and vetoes alone can give one."""

    @property
    def errors(self) -> list[str]:
        return [f"{name}: {score.error}" for name, score in self.scores.items() if score.error]

    def lead_over(self, other: "Grade") -> int | None:
        """1 where training would favour this one, -1 the other, and 0 for a near tie."""
        if self.reward is None or other.reward is None:
            return None
        gap = other.vetoed - self.vetoed or self.reward - other.reward
        return (gap > _TIE) - (gap < -_TIE)


@dataclass(frozen=True)
class Grader:
    rubric: Rubric
    judge: Judge | None = None
    reward_model: Callable[[Sequence[Answer]], list[float]] | None = None
    secret: str = field(default="", repr=False)
    """Signs the requests of webhook terms."""

    def can_reward(self, task: Task) -> bool:
        def applies(term: Term) -> bool:
            if isinstance(term, LearnedTerm):
                stands_back = term.only_without_reference and task.reference is not None
                return self.reward_model is not None and not stands_back
            return isinstance(term, ANY_TASK) or task.has_reference

        return any(applies(term) for term in self.rubric.terms if term.role == "reward")

    def grade(self, answers: Sequence[Answer], ranked: bool = True) -> list[Grade]:
        """Without `ranked`, the answers are not groups, and rank terms stand back."""
        columns = {
            term.name: self.score(term, answers)
            if ranked or not isinstance(term, RankTerm)
            else [Score()] * len(answers)
            for term in self.rubric.terms
        }
        return [
            self._combine({name: column[row] for name, column in columns.items()})
            for row in range(len(answers))
        ]

    def score(self, term: Term, answers: Sequence[Answer]) -> list[Score]:
        scores = self._score(term, answers)
        if isinstance(term, JudgeTerm | RankTerm | WebhookTerm):
            return scores
        # The other kinds read only text.
        return [
            Score() if task.calls_tools else it
            for (task, _), it in zip(answers, scores, strict=True)
        ]

    def _score(self, term: Term, answers: Sequence[Answer]) -> list[Score]:
        match term:
            case ReferenceTerm():
                return [score_against_labels(term, task, reply) for task, reply in answers]
            case CheckTerm():
                return score_checks(term, answers)
            case WebhookTerm():
                return score_by_webhook(term, self.secret, answers)
            case JudgeTerm() | RankTerm():
                if self.judge is None:
                    return [Score(error="No judge is set up.")] * len(answers)
                if isinstance(term, RankTerm):
                    return score_ranked(self.judge, term, answers)
                return score_judged(self.judge, term, answers)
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
        reward = earned / possible - lost if possible and not failed else None
        quality = 0.0 if vetoed else max(0.0, (earned / possible if possible else 1) - lost)
        return Grade(scores, reward, vetoed, self._overall(scores, quality))

    def _overall(self, scores: dict[str, Score], quality: float) -> Score:
        counted = {it.name: scores[it.name] for it in self.rubric.terms if it.role != "audit"}
        for name, score in counted.items():
            if score.error:
                return Score(error=f"{name}: {score.error}", may_pass=score.may_pass)
        known = {name: it for name, it in counted.items() if it.value is not None}
        failed = [
            f"Fails “{name}”. {it.reason}"
            for name, it in known.items()
            if (it.value or 0) < PASS_MARK
        ]
        return Score(quality if known else None, " ".join(it.strip() for it in failed))
