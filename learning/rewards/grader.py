"""Scores answers with a rubric's terms, and combines the scores into a reward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from learning.errors import UserError
from learning.rewards.check import score_checks
from learning.rewards.consensus import score_consensus
from learning.rewards.grounding import Expected, expected_of, score_grounded
from learning.rewards.judge import score_judged
from learning.rewards.judge_client import Judge
from learning.rewards.meaning import Entailment
from learning.rewards.rank import score_ranked
from learning.rewards.reference import score_references
from learning.rewards.score import PASS_MARK, REWARD_TIE, Score
from learning.rewards.terms import (
    GROUP_TERMS,
    LABEL_FREE_TERMS,
    CheckTerm,
    ConsensusTerm,
    GroundedTerm,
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


@dataclass(frozen=True)
class Grade:
    """What a rubric makes of one answer."""

    scores: dict[str, Score]
    """Each term's score, by the term's name."""
    reward: float | None
    """It is None where no reward term applies, or where a term that trains has failed."""
    vetoed: bool
    overall: Score = Score()
    """A verdict on the reply, from 0 to 1. Penalties and vetoes alone can give one."""

    @property
    def errors(self) -> list[str]:
        """Return the error of each term that failed, after the term's name."""
        errors = []
        for name, score in self.scores.items():
            if score.error:
                errors.append(f"{name}: {score.error}")
        return errors

    def lead_over(self, other: "Grade") -> int | None:
        """Return 1 where training would favour this one, -1 the other, and 0 for a near tie.

        Return None where either has no reward.
        """
        if self.reward is None or other.reward is None:
            return None
        if self.vetoed != other.vetoed:
            return -1 if self.vetoed else 1

        gap = self.reward - other.reward
        if gap > REWARD_TIE:
            return 1
        if gap < -REWARD_TIE:
            return -1
        return 0


def can_reward(rubric: Rubric, task: Task, *, has_learned_term: bool) -> bool:
    """Say whether any term with the role reward can score replies to the task."""
    for term in rubric.terms:
        if term.role != "reward":
            continue

        if isinstance(term, LearnedTerm):
            if has_learned_term and term.scores(task):
                return True
        elif isinstance(term, GroundedTerm):
            if term.scores(task) and (task.prompt.tools or expected_of(task) != Expected.OTHER):
                return True
        elif isinstance(term, LABEL_FREE_TERMS) or task.reference.has_right_answer:
            return True
    return False


def _no_entailment(pairs: object) -> NoReturn:
    raise UserError("Free text cannot be compared: there is no judge and no entailment model.")


@dataclass(frozen=True)
class Grader:
    """A rubric, with the models that its terms need."""

    rubric: Rubric
    judge: Judge | None = None
    reward_model: Callable[[Sequence[Answer]], Sequence[float | None]] | None = None
    secret: str = field(default="", repr=False)
    """Signs the requests of webhook terms."""
    meaning_judge: Judge | None = None
    """Compares free text with references. It is a judge that someone has set, never a fallback."""
    entailment: Entailment = _no_entailment
    """Compares free text where there is no `meaning_judge`, and checks it against its context."""

    def can_reward(self, task: Task) -> bool:
        """Say whether replies to the task can get a reward."""
        has_learned_term = self.reward_model is not None
        return can_reward(self.rubric, task, has_learned_term=has_learned_term)

    def grade(
        self,
        answers: Sequence[Answer],
        ranked: bool = True,
        scored: dict[str, list[Score]] | None = None,
    ) -> list[Grade]:
        """Grade each answer.

        Pass `ranked=False` where the answers are not groups. `GROUP_TERMS` then give no score.
        `scored` holds, by name, the scores of terms that have been scored already.
        """
        scores_by_term = {}
        for term in self.rubric.terms:
            if scored and term.name in scored:
                scores_by_term[term.name] = scored[term.name]
            elif isinstance(term, GROUP_TERMS) and not ranked:
                scores_by_term[term.name] = [Score()] * len(answers)
            else:
                scores_by_term[term.name] = self.score(term, answers)

        grades = []
        for position in range(len(answers)):
            scores = {name: column[position] for name, column in scores_by_term.items()}
            grades.append(self._combine(scores))
        return grades

    def score(self, term: Term, answers: Sequence[Answer]) -> list[Score]:
        """Score each answer with one term."""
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
            case GroundedTerm():
                return self._score_grounded(term, answers)
            case ConsensusTerm():
                return score_consensus(answers)

    def _score_grounded(self, term: GroundedTerm, answers: Sequence[Answer]) -> list[Score]:
        chosen = [answer for answer in answers if term.scores(answer.task)]
        scores = iter(score_grounded(chosen, self.entailment))
        return [next(scores) if term.scores(answer.task) else Score() for answer in answers]

    def _score_learned(self, term: LearnedTerm, answers: Sequence[Answer]) -> list[Score]:
        scores = [Score()] * len(answers)
        positions = [
            position for position, answer in enumerate(answers) if term.scores(answer.task)
        ]
        if self.reward_model is None or not positions:
            return scores

        probabilities = self.reward_model([answers[position] for position in positions])
        for position, probability in zip(positions, probabilities, strict=False):
            scores[position] = Score(probability)
        return scores

    def _combine(self, scores: dict[str, Score]) -> Grade:
        """Take the reward terms' weighted mean, less each penalty's weight times its shortfall."""
        earned = 0.0
        possible = 0.0
        lost = 0.0
        vetoed = False
        has_error = False
        for term in self.rubric.terms:
            score = scores[term.name]
            if score.error and term.role != "audit":
                has_error = True
            if score.value is None:
                continue

            if term.role == "reward":
                earned += term.weight * score.value
                possible += term.weight
            elif term.role == "penalty":
                lost += term.weight * (1 - score.value)
            elif term.role == "veto" and score.value < PASS_MARK:
                vetoed = True

        # Where no reward term applies, the penalties are taken from a full score.
        mean = earned / possible if possible else 1.0
        reward = mean - lost if possible and not has_error else None
        quality = 0.0 if vetoed else max(0.0, mean - lost)
        return Grade(scores, reward, vetoed, overall=self._overall(scores, quality))

    def _overall(self, scores: dict[str, Score], quality: float) -> Score:
        """Return the quality with the terms that failed as its reason, or else the first error."""
        has_value = False
        failures = []
        for term in self.rubric.terms:
            if term.role == "audit":
                continue

            score = scores[term.name]
            if score.error:
                return Score(error=f"{term.name}: {score.error}", retryable=score.retryable)
            if score.value is None:
                continue

            has_value = True
            if score.value < PASS_MARK:
                failures.append(f"Fails “{term.name}”. {score.reason}".strip())

        if not has_value:
            return Score()
        return Score(quality, reason=" ".join(failures))
