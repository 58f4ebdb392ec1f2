"""Scores answers with a rubric's terms, and combines the scores into a reward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from learning.errors import UserError
from learning.rewards.check import score_checks
from learning.rewards.judge import score_judged
from learning.rewards.judge_client import Judge
from learning.rewards.meaning import Entailment
from learning.rewards.rank import score_ranked
from learning.rewards.reference import score_references
from learning.rewards.score import Score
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
from learning.types import Answer, Task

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


def can_reward(rubric: Rubric, task: Task, *, has_learned_term: bool) -> bool:
    """Say whether any term with the role reward can score replies to the task."""

    def applies(term: Term) -> bool:
        if isinstance(term, LearnedTerm):
            return has_learned_term and term.scores(task)
        return isinstance(term, ANY_TASK) or task.reference.knows_the_answer

    return any(applies(term) for term in rubric.terms if term.role == "reward")


def _no_entailment(pairs: object) -> NoReturn:
    raise UserError("Free text cannot be compared: there is no judge and no entailment model.")


@dataclass(frozen=True)
class Grader:
    rubric: Rubric
    judge: Judge | None = None
    reward_model: Callable[[Sequence[Answer]], Sequence[float | None]] | None = None
    secret: str = field(default="", repr=False)
    """Signs the requests of webhook terms."""
    meaning_judge: Judge | None = None
    """Compares free text with references. It is a judge that someone has set, never a fallback."""
    entailment: Entailment = _no_entailment
    """Compares free text where there is no `meaning_judge`."""

    def can_reward(self, task: Task) -> bool:
        has_learned_term = self.reward_model is not None
        return can_reward(self.rubric, task, has_learned_term=has_learned_term)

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
        match term:
            case ReferenceTerm():
                return score_references(term, answers, self.meaning_judge, self.entailment)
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
                return self._score_learned(term, answers)

    def _score_learned(self, term: LearnedTerm, answers: Sequence[Answer]) -> list[Score]:
        due = {n: answer for n, answer in enumerate(answers) if term.scores(answer.task)}
        chances = self.reward_model([*due.values()]) if self.reward_model and due else []
        scores = {position: Score(chance) for position, chance in zip(due, chances, strict=False)}
        return [scores.get(position, Score()) for position in range(len(answers))]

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
        counted = {
            term.name: scores[term.name] for term in self.rubric.terms if term.role != "audit"
        }
        for name, score in counted.items():
            if score.error:
                return Score(error=f"{name}: {score.error}", retryable=score.retryable)
        known = {name: it for name, it in counted.items() if it.value is not None}
        failed = [
            f"Fails “{name}”. {it.reason}"
            for name, it in known.items()
            if (it.value or 0) < PASS_MARK
        ]
        return Score(quality if known else None, " ".join(it.strip() for it in failed))
